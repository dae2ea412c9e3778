//! Finds the setting that forbids tracing a process. `ptrace(2)` lists them under "Ptrace access mode checking".

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use memline_process::status;

const CAP_SYS_PTRACE: u32 = 19;

/// What decides whether one process may trace another.
#[derive(Clone, Copy, Default)]
struct Facts {
    tracer_pid: u64,
    yama_scope: u32,
    has_capability: bool,
    is_same_user: bool,
    is_dumpable: bool,
    /// Whether the target has a permitted capability that this process lacks.
    has_more_capabilities: bool,
    is_under_seccomp: bool,
}

/// Why the process with the `/proc` directory `target` may not be traced, and the remedy.
pub(crate) fn obstacle(target: &Path) -> String {
    let [own, its] =
        [Path::new("/proc/self"), target].map(|process| fs::read(process.join("status")).unwrap_or_default());
    let set = |status: &[u8], label| {
        status::field(status, label)
            .and_then(|mut words| u64::from_str_radix(words.next()?, 16).ok())
            .unwrap_or(0)
    };
    let all_are = |label, id: u32| {
        status::field(&its, label).is_some_and(|ids| ids.take(3).all(|other| other.parse() == Ok(id)))
    };
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    describe(Facts {
        tracer_pid: status::field(&its, "TracerPid:")
            .and_then(|mut words| words.next()?.parse().ok())
            .unwrap_or(0),
        yama_scope: scope.trim().parse().unwrap_or(0),
        has_capability: set(&own, "CapEff:") >> CAP_SYS_PTRACE & 1 != 0,
        is_same_user: all_are("Uid:", user) && all_are("Gid:", group),
        // The kernel gives an undumpable process's files to root.
        is_dumpable: fs::metadata(target.join("mem")).is_ok_and(|status| status.uid() == user),
        has_more_capabilities: set(&its, "CapPrm:") & !set(&own, "CapPrm:") != 0,
        is_under_seccomp: status::seccomp_filters(&own) != 0,
    })
}

fn describe(facts: Facts) -> String {
    const REMEDY: &str = "run memline with CAP_SYS_PTRACE (sudo, or --cap-add SYS_PTRACE for a container)";
    let without_capability = match facts {
        Facts { tracer_pid: pid @ 1.., .. } => {
            return format!("process {pid} is tracing it already; end that first");
        }
        Facts { yama_scope: 3.., .. } => {
            return "the setting kernel.yama.ptrace_scope is 3, which only a reboot can lower".into();
        }
        Facts { has_capability: true, .. } => None,
        Facts { is_same_user: false, .. } => Some("it runs as another user or group".to_owned()),
        Facts { is_dumpable: false, .. } => Some(
            "it is not dumpable, after PR_SET_DUMPABLE or a change of user under fs.suid_dumpable".to_owned(),
        ),
        Facts { has_more_capabilities: true, .. } => {
            Some("it has capabilities that memline lacks".to_owned())
        }
        Facts { yama_scope: scope @ 1.., .. } => {
            return format!(
                "the setting kernel.yama.ptrace_scope is {scope}; set it to 0 with sysctl, or {REMEDY}"
            );
        }
        _ => None,
    };
    match without_capability {
        Some(cause) => format!("{cause}; {REMEDY}"),
        None if facts.is_under_seccomp => {
            format!("memline is under a seccomp filter, which may deny ptrace; {REMEDY}")
        }
        None => "a security module refuses it, such as SELinux with deny_ptrace, or AppArmor".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_obstacle_is_the_one_that_the_remedy_removes() {
        let plain = Facts { is_same_user: true, is_dumpable: true, ..Facts::default() };
        for (facts, words) in [
            (Facts { yama_scope: 1, ..plain }, "ptrace_scope is 1; set it to 0"),
            (Facts { yama_scope: 1, is_same_user: false, ..plain }, "another user"),
            (Facts { yama_scope: 3, has_capability: true, ..plain }, "only a reboot"),
            (Facts { yama_scope: 2, has_capability: true, ..plain }, "security module"),
            (Facts { is_dumpable: false, ..plain }, "PR_SET_DUMPABLE"),
            (Facts { is_under_seccomp: true, ..plain }, "seccomp"),
            (Facts { tracer_pid: 77, has_capability: true, ..plain }, "process 77"),
        ] {
            assert!(describe(facts).contains(words), "{} lacks {words}", describe(facts));
        }
    }
}
