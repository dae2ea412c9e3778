//! Works out whether a seccomp filter would punish a system call, by running the filter's classic BPF.

use libc::sock_filter;

/// What a filter does to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The call is made, or fails.
    Harmless,
    /// The caller is killed, or gets SIGSYS.
    Punished,
}

/// What `filter` does to call `number` of the ABI `architecture`, with arguments of 0. `None` if it has an instruction
/// that compilers of filters do not use.
pub(crate) fn verdict(filter: &[sock_filter], architecture: u32, number: u32) -> Option<Verdict> {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET,
    };
    let (mut next, mut accumulator) = (0, 0);
    // Every jump goes forward.
    loop {
        let &sock_filter { code, jt, jf, k } = filter.get(next)?;
        let branch = |is_taken| usize::from(if is_taken { jt } else { jf });
        next += 1;
        match u32::from(code) {
            code if code == BPF_LD | BPF_ABS => {
                accumulator = [number, architecture].get(k as usize / 4).copied().unwrap_or(0);
            }
            code if code == BPF_ALU | BPF_AND => accumulator &= k,
            code if code == BPF_JMP | BPF_JA => next += k as usize,
            code if code == BPF_JMP | BPF_JEQ => next += branch(accumulator == k),
            code if code == BPF_JMP | BPF_JGT => next += branch(accumulator > k),
            code if code == BPF_JMP | BPF_JGE => next += branch(accumulator >= k),
            code if code == BPF_JMP | BPF_JSET => next += branch(accumulator & k != 0),
            BPF_RET => {
                let punishments =
                    [libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_RET_KILL_THREAD, libc::SECCOMP_RET_TRAP];
                let is_punished = punishments.contains(&(k & libc::SECCOMP_RET_ACTION_FULL));
                return Some(if is_punished { Verdict::Punished } else { Verdict::Harmless });
            }
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_judged_by_what_it_returns_for_the_call_and_the_architecture() {
        let filter = [
            (0x20, 0, 0, 4),
            (0x15, 0, 5, 7),
            (0x20, 0, 0, 0),
            (0x35, 3, 0, 100),
            (0x15, 0, 1, 9),
            (0x06, 0, 0, libc::SECCOMP_RET_ERRNO | 1),
            (0x06, 0, 0, libc::SECCOMP_RET_ALLOW),
            (0x06, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
        ]
        .map(|(code, jt, jf, k)| sock_filter { code, jt, jf, k });
        let verdicts = [(7, 9), (7, 10), (7, 100), (8, 9)].map(|(abi, number)| verdict(&filter, abi, number));
        assert_eq!(
            verdicts,
            [Verdict::Harmless, Verdict::Harmless, Verdict::Punished, Verdict::Punished].map(Some)
        );
        assert_eq!(verdict(&filter[..3], 7, 9), None);
    }
}
