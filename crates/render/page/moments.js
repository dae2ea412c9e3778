// Who held memory at a moment, and what changed between two.

import { REST, ROOT, data, includes, leaves, parents } from "#page/data";

/** @type {(moments: Moment[], seconds: string) => Moment | undefined} */
export function nearest(moments, seconds) {
  if (seconds === "" || moments.length === 0) return undefined;
  const distance = (/** @type {Moment} */ moment) => Math.abs(moment.seconds - Number(seconds));
  return moments.reduce((a, b) => (distance(b) < distance(a) ? b : a));
}

/** @typedef {{seconds: number, size: number, moment: Moment, isPeak: boolean}} Summit */

/**
 * When `process` had the most of `kind` from `first` to `last`, and the highest moment between those.
 * A peak that fell between two moments is higher than either, and its owners are known all the same.
 * @type {(process: Process, moments: Moment[], first: Moment, last: Moment, kind: string) => Summit}
 */
export function highestBetween({ timeline, memory }, moments, first, last, kind) {
  const moment = moments
    .slice(moments.indexOf(first), moments.indexOf(last) + 1)
    .reduce((a, b) => ((b.live[kind] ?? 0) > (a.live[kind] ?? 0) ? b : a), first);
  const peak = memory[kind]?.peak_bytes ?? 0;
  const seconds = timeline.seconds[timeline.memory[kind]?.indexOf(peak)];
  const isPeak = seconds > first.seconds && seconds <= last.seconds;
  return isPeak
    ? { seconds, size: peak, moment, isPeak }
    : { seconds: moment.seconds, size: moment.live[kind] ?? 0, moment, isPeak };
}

/** The bytes of each leaf of `kind` at `moment`. @type {(process: ProcessExtra, moment: Moment, kind: string) => Float64Array} */
export function amountsAt({ heldLeaves }, moment, kind) {
  const amounts = new Float64Array(REST + 1);
  let rest = moment.live[kind] ?? 0;
  for (const [place, held] of moment.held) {
    const [leaf] = heldLeaves[place];
    if (!includes(kind, leaves.kind[leaf])) continue;
    amounts[leaf] += held;
    rest -= held;
  }
  amounts[REST] = data.run?.isFiltered ? 0 : Math.max(rest, 0);
  return amounts;
}

/**
 * Takes the leaves that `other` has, and that `moment` folded, out of the branches that hold them there.
 * Each gets as much of its other figure as it can have had, so that it shows only a change that is certain.
 * @type {(process: ProcessExtra, moment: Moment, amounts: Float64Array, other: Float64Array) => void}
 */
export function unfold({ heldLeaves }, moment, amounts, other) {
  /** @type {Map<number, number[]>} */
  const branchesAt = new Map([[ROOT, [REST]]]);
  for (const [leaf] of heldLeaves.filter(([leaf]) => leaves.branch[leaf] && amounts[leaf])) {
    const call = parents[leaves.node[leaf]];
    branchesAt.set(call, [leaf, ...(branchesAt.get(call) ?? [])]);
  }
  const missing = heldLeaves.filter(
    ([leaf, first]) => other[leaf] && !amounts[leaf] && first <= moment.seconds,
  );
  for (const [leaf] of missing) {
    let wanted = Math.min(other[leaf], moment.fold[leaves.kind[leaf]] ?? 0);
    for (let node = leaves.node[leaf]; wanted > 0; node = parents[node]) {
      for (const branch of branchesAt.get(node) ?? []) {
        const taken =
          branch === REST || leaves.kind[branch] === leaves.kind[leaf]
            ? Math.min(wanted, amounts[branch])
            : 0;
        amounts[branch] -= taken;
        amounts[leaf] += taken;
        wanted -= taken;
      }
      if (node === ROOT) break;
    }
  }
}
