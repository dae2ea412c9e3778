// The views beyond sites: the RSS ledger, stacks, devices, regions, arenas and processes.

import { KINDS, figureLabel, figuresOf, peakOf, processLabel } from "#page/data";
import { bar, faint, fill, goTo, html, note, section } from "#page/dom";
import { timed } from "#page/selection";
import { pickProcess, state, watch } from "#page/state";
import { figures, table } from "#page/table";
import { bytes, count, counted, percent, signed, time } from "#page/units";

/** @import { Column } from "#page/table" */

/** The label of each row of the ledger, and what it holds. */
const LEDGER_ROWS = {
  live_heap_bytes: ["live heap", "The touched pages of blocks that were not yet freed."],
  allocator_slack_bytes: [
    "allocator slack",
    "Freed blocks and headers that the allocator has not given back.",
  ],
  lazily_freed_bytes: [
    "lazily freed",
    "Given back with MADV_FREE. The kernel takes these pages when memory is short.",
  ],
  inherited_bytes: [
    "shared with the parent",
    "Pages from before a fork that neither process has written since.",
  ],
  copied_bytes: ["copied from the parent", "Pages from before a fork that were written, and so copied."],
  before_attach_bytes: [
    "before attach, or slack",
    "Memory that no block or mapping since the attach explains.",
  ],
  anonymous_bytes: ["anonymous mappings", "The touched pages of the program’s own calls to mmap."],
  file_bytes: ["mapped files", "Pages of files. The kernel can drop those that were only read."],
  shared_bytes: ["shared memory", "Pages that other processes may count too."],
  hugetlb_bytes: ["hugetlb pages", "Huge pages from the machine’s reserved pool."],
  stack_bytes: ["stacks", "As deep as each thread has ever been."],
  code_bytes: ["code and static data", "The executable and its libraries, with their global variables."],
  remainder_bytes: [
    "remainder",
    "Memory from calls that memline does not see, or that changed during the measurement.",
  ],
};

/** @type {(process: Process, whose: string) => HTMLElement | null} */
function ledger({ rss }, whose) {
  if (!rss?.ledger) return null;
  const { ledger: sizes } = rss;
  const rows = Object.entries(LEDGER_ROWS).map(([field, [label, meaning]]) => ({
    label,
    meaning,
    size: sizes[field],
  }));
  /** @type {Column<typeof rows[0]>[]} */
  const columns = [
    {
      label: "Use",
      value: (row) => row.label,
      cell: (row) => [row.label, html("small", { class: "faint" }, row.meaning)],
    },
    figures("Resident", (row) => row.size, bytes),
    {
      ...figures("Share", (row) => row.size, count),
      cell: ({ size }) => [
        percent(Math.abs(size), sizes.rss_bytes),
        bar(Math.abs(size) / sizes.rss_bytes, "rss"),
      ],
    },
  ];
  const share = percent(Math.min(sizes.rss_bytes, rss.peak_bytes), rss.peak_bytes);
  return section(
    "ledger",
    `Where RSS lay${whose}`,
    table(
      columns,
      rows.filter((row) => row.size),
      "Resident",
    ),
    note(
      `${bytes(sizes.rss_bytes)} at ${time(sizes.at_seconds)}, ${share} of its peak. memline’s own ${bytes(sizes.memline_bytes)} is left out.`,
      sizes.transparent_huge_bytes > 0 &&
        ` ${bytes(sizes.transparent_huge_bytes)} is in transparent huge pages.`,
    ),
  );
}

/** @type {(process: Process, whose: string) => HTMLElement | false} */
function variables({ rss }, whose) {
  const all = rss?.ledger?.static_variables ?? [];
  /** @type {Column<StaticVariable>[]} */
  const columns = [
    {
      label: "Variable",
      value: (row) => row.name,
      cell: (row) => [html("code", {}, row.name ?? "(unnamed)"), faint(` ${row.module}`)],
    },
    figures("Resident", (row) => row.resident_bytes, bytes),
    figures("Size", (row) => row.size_bytes, bytes),
  ];
  return all.length > 0 && section("variables", `Static data${whose}`, table(columns, all, "Resident"));
}

/** @type {(process: Process, whose: string) => HTMLElement | false} */
function stacks({ threads, omitted_threads }, whose) {
  const share = (/** @type {Thread} */ thread) =>
    thread.stack_size_bytes && thread.stack_peak_bytes / thread.stack_size_bytes;
  /** @type {Column<Thread>[]} */
  const columns = [
    {
      label: "Thread",
      value: (thread) => thread.name,
      cell: (thread) => [
        thread.name,
        faint(` ${thread.tid}`),
        thread.overflowed && html("span", { class: "tag" }, "overflowed"),
      ],
    },
    {
      ...figures("Used", (thread) => thread.stack_peak_bytes, bytes),
      cell: (thread) => (thread.lower_bound ? "≥ " : "") + bytes(thread.stack_peak_bytes),
    },
    figures("Size", (thread) => thread.stack_size_bytes, bytes),
    {
      ...figures("Share", share, count),
      cell: (thread) =>
        thread.stack_size_bytes
          ? [percent(thread.stack_peak_bytes, thread.stack_size_bytes), bar(share(thread) ?? 0)]
          : "no limit",
    },
  ];
  const omitted =
    omitted_threads > 0 && note(`${counted(omitted_threads, "ended thread")} with smaller stacks left out.`);
  return (
    threads.length > 0 && section("stacks", `Thread stacks${whose}`, table(columns, threads, "Used"), omitted)
  );
}

/** The part of the memory reserved for tensors that tensors used at their peak. @param {Device} device */
const tensorShare = ({ memory, reserved_peak_bytes }) =>
  reserved_peak_bytes && (memory.tensor?.peak_bytes ?? 0) / reserved_peak_bytes;

/** @type {(process: Process, whose: string) => HTMLElement | false} */
function devices({ devices: all }, whose) {
  const kinds = KINDS.filter((kind) => all.some((device) => kind in device.memory));
  /** @type {Column<Device>[]} */
  const columns = [
    {
      label: "Device",
      value: ({ api, index, name }) => `${api} ${index ?? "(no one device)"}  ${name ?? ""}`,
    },
    ...kinds.map((kind) =>
      figures(`${kind} peak`, (/** @type {Device} */ device) => device.memory[kind]?.peak_bytes ?? 0, bytes),
    ),
    figures("Live at the end", (device) => device.memory.gpu?.live_bytes ?? 0, bytes),
  ];
  if (all.some((device) => device.reserved_peak_bytes)) {
    columns.push(
      figures("Reserved for tensors", (device) => device.reserved_peak_bytes, bytes),
      {
        ...figures("Tensors’ share", tensorShare, count),
        cell: (device) =>
          device.reserved_peak_bytes
            ? [percent(tensorShare(device) ?? 0, 1), bar(tensorShare(device) ?? 0, "tensor")]
            : "–",
      },
    );
  }
  if (all.some((device) => device.driver)) {
    columns.push(
      figures("Driver’s peak", (device) => device.driver?.peak_bytes ?? null, bytes),
      figures("Unexplained", (device) => device.driver?.unexplained_bytes ?? null, bytes),
    );
  }
  return all.length > 0 && section("devices", `Devices${whose}`, table(columns, all, "Device"));
}

/** @type {(process: Process, whose: string) => HTMLElement | false} */
function arenas({ arenas: all }, whose) {
  /** @type {Column<typeof all[0]>[]} */
  const columns = [
    { label: "Arena", value: (arena) => arena.name },
    figures("Most used", (arena) => arena.used_peak_bytes, bytes),
    figures("Most reserved", (arena) => arena.reserved_peak_bytes, bytes),
    figures("Used at the end", (arena) => arena.used_bytes, bytes),
  ];
  return all.length > 0 && section("arenas", `Arenas${whose}`, table(columns, all, "Most used"));
}

/** @type {(report: JsonReport, kind: string) => HTMLElement | false} */
function regions({ regions: all, processes }, kind) {
  /** @type {Column<Region>[]} */
  const columns = [
    { label: "Region", value: (region) => region.label },
    figures("Passes", (region) => region.passes, count),
    figures("Time", (region) => region.maximum_total_seconds, time),
    figures("Greatest rise", (region) => region.memory[kind]?.peak_bytes ?? 0, bytes),
    figures(
      "Growth per pass",
      ({ memory }) =>
        memory[kind]?.most_growth?.per_pass_bytes ?? memory[kind]?.growth_per_pass_bytes ?? null,
      (size) => signed(size, bytes),
    ),
    figures("Allocations", (region) => region.memory[kind]?.allocations ?? 0, count),
    figures("Allocated", (region) => region.memory[kind]?.allocated_bytes ?? 0, bytes),
  ];
  return (
    all.length > 0 &&
    section(
      "regions",
      `Regions: ${kind}${processes.length > 1 ? ", over all processes" : ""}`,
      table(columns, all, "Greatest rise"),
    )
  );
}

/** @param {Run} run */
function processTable({ report: { processes }, processes: extras }) {
  const show = (/** @type {number} */ index) => {
    pickProcess(String(index));
    goTo("timeline");
  };
  /** @type {Column<number>[]} */
  const columns = [
    {
      label: "Process",
      value: (index) => index,
      cell: (index) => [
        html("button", { class: "link", onclick: () => show(index) }, processLabel(processes[index])),
        faint(` ${processes[index].command.slice(1).join(" ").slice(0, 200)}`),
      ],
    },
    { label: "Ending", value: (index) => extras[index].ending },
    ...figuresOf(processes).map((figure) =>
      figures(
        `${figureLabel(figure)} peak`,
        (/** @type {number} */ index) => peakOf(processes[index], figure),
        bytes,
      ),
    ),
  ];
  return (
    processes.length > 1 &&
    section("processes", "Processes", table(columns, [...processes.keys()], "RSS peak"))
  );
}

/** @param {Run} run */
export function footprint(run) {
  const [ofProcess, ofKind] = [html("div"), html("div")];
  watch(["process"], () => {
    const process = run.report.processes[timed(state.process)];
    const whose = run.processes.length > 1 ? ` in ${processLabel(process)}` : "";
    fill(
      ofProcess,
      devices(process, whose),
      html("div", { class: "pair" }, ledger(process, whose), stacks(process, whose)),
      variables(process, whose),
      arenas(process, whose),
    );
  });
  watch(["kind"], () => fill(ofKind, regions(run.report, state.kind)));
  return html("div", {}, ofKind, ofProcess, processTable(run));
}
