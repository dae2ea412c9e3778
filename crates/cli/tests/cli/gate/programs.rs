//! Which processes and files a limit covers.

use super::{check, check_budget, culprit, write};
use crate::support::Scratch;

fn compiled(files: &[(&str, &str)], script: &str) -> Scratch {
    let scratch = Scratch::new();
    files.iter().for_each(|(name, text)| write(&scratch, name, text));
    scratch.sh(script).succeeded();
    scratch
}

const TOOL: &str =
    "#include <stdlib.h>\nint main(int count, char **) { free(malloc(count > 1 ? 200 << 20 : 1000)); }";

#[test]
fn a_command_is_matched_by_the_name_that_it_was_started_by_or_by_its_executable() {
    let scratch = compiled(&[("tool.c", TOOL)], "gcc tool.c -o tool && ln -s tool link");
    scratch.profile("bash -c '(exec -a alias ./tool large); ./link; true'").succeeded();
    for (name, verdict) in [("alias", "over"), ("tool", "over"), ("link", "within")] {
        let answer = check_budget(&scratch, &format!("command = '{name}'\nheap.peak = '1 MiB'"));
        assert_eq!(answer["verdict"], verdict, "{name}");
    }
}

#[test]
fn init_limits_a_program_that_it_never_saw() {
    let scratch = compiled(&[("tool.c", TOOL)], "gcc tool.c -o tool && cp tool helper");
    scratch.sh("memline run -o profile -- sh -c './tool; true' && memline init profile").succeeded();
    let run = "memline run --overwrite -o profile --budget memline.toml -- sh -c";
    scratch.sh(&format!("{run} './tool; ./helper; true'")).succeeded();
    scratch.sh(&format!("{run} './tool; ./helper large; true'")).said(121, "helper (pid");
}

#[test]
fn frames_are_limited_in_libraries_that_never_allocate() {
    let library = "int large_frame(int at) { volatile char bytes[500000]; bytes[at] = 0; return bytes[at]; }";
    let opener = "#include <dlfcn.h>\nint main(int count, char **names) { return count > 1 && dlclose(dlopen(names[1], RTLD_NOW)); }";
    let scratch = compiled(
        &[("quiet.c", library), ("main.c", opener)],
        "gcc -O2 -shared -fPIC quiet.c -o libquiet.so && cp libquiet.so libcopy.so && gcc main.c -ldl -o opener
         gcc main.c -L. -Wl,--no-as-needed -lquiet -Wl,-rpath,$PWD -ldl -o linked",
    );
    for command in ["./linked", "./opener ./libquiet.so", "./linked ./libcopy.so"] {
        scratch.sh(&format!("memline run --overwrite -o profile -- {command}")).succeeded();
        assert_eq!(culprit(&check(&scratch, "profile --max stack.frame=8192"))["function"], "large_frame");
    }
    scratch.sh("memline run --overwrite -o profile --max stack.frame=8192 -- ./opener").succeeded();
}

#[test]
fn workers_that_a_pool_ends_have_their_peaks_judged_and_their_leaks_left_out() {
    let pool = "import multiprocessing, sys
def work(size): return len(bytearray(size))
with multiprocessing.Pool(4) as pool: pool.map(work, [int(sys.argv[1])] * 8)";
    let scratch = compiled(&[("pool.py", pool)], "true");
    let limits = "--max heap.peak=50MB --max rss.peak=200MB --max heap.leaked=20MB --max stack.peak=1MB";
    let run = format!("memline run --overwrite -o profile {limits} -- /usr/bin/python3 pool.py");
    (0..5).for_each(|_| _ = scratch.sh(&format!("{run} 1000")).succeeded());
    scratch.sh(&format!("{run} 60000000")).said(121, "heap.peak");

    let stopped = "import multiprocessing, time
worker = multiprocessing.Process(target=time.sleep, args=[100]); worker.start(); time.sleep(0.2); worker.terminate(); worker.join()";
    write(&scratch, "pool.py", stopped);
    scratch.sh(&run).said(0, "its leaks are left out");
    // The limits that come from such a run also hold if the worker exits first, with what it has.
    let racing = "import multiprocessing, sys, time, ctypes
def work(): ctypes.CDLL(None).malloc(30_000_000); ready.set(); time.sleep(int(sys.argv[1]))
ready = multiprocessing.Event(); worker = multiprocessing.Process(target=work); worker.start(); ready.wait()
if sys.argv[1] != '0': worker.terminate()
worker.join()";
    write(&scratch, "race.py", racing);
    let race =
        "memline run -o ended -- /usr/bin/python3 race.py 100 && memline init ended && memline baseline ended
                memline run -o exited -- /usr/bin/python3 race.py 0";
    scratch.sh(race).succeeded();
    assert_eq!(check(&scratch, "exited --baseline memline.baseline")["verdict"], "within");

    let timed_out = "sh -c 'timeout 0.2 sleep 100; true'";
    scratch
        .sh(&format!("memline run --overwrite -o profile {limits} -- {timed_out}"))
        .said(122, "killed by signal 15");
}

#[test]
fn no_argument_reaches_a_file_that_is_committed_or_posted() {
    let scratch = compiled(&[("tool.c", TOOL)], "gcc tool.c -o tool");
    scratch
        .profile(r#"bash -c './tool private-input; (exec -a "job --in=/a/private" ./tool); true'"#)
        .succeeded();
    let script = "memline init profile && memline baseline profile && cat memline.toml memline.baseline
        for format in junit markdown; do memline check profile --max heap.peak=1 --format $format; done
        memline diff memline.baseline profile --format markdown";
    let written = scratch.sh(script).succeeded().stdout;
    assert!(written.contains("tool") && !written.contains("private"), "{written}");
}
