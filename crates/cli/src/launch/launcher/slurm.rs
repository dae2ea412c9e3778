//! Tells a task of Slurm's from a shell or a batch script that merely has a task's variables.
//!
//! The shell of `srun -n 4 --pty bash` is task 0 of 4, and what is typed there has no fellows. A batch script
//! inherits the variables of the step that submitted it. A real step that either of them starts inherits their marks
//! in turn, so the variables alone do not settle it, and the processes above this one are examined.

use std::fs;

/// More processes than this between a task and `memline run` are not looked through.
const MAX_ANCESTORS: usize = 64;

/// What `/proc` says of a process.
struct Process {
    pid: u32,
    parent_pid: u32,
    group: u32,
    has_terminal: bool,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // After the name, which may hold anything, come the state, the parent, the group, the session and the terminal.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let [_, parent, group, _, terminal, ..] = fields.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            pid,
            parent_pid: parent.parse().ok()?,
            group: group.parse().ok()?,
            has_terminal: terminal != "0",
        })
    }
}

/// The strings in a file of `/proc/PID` such as `cmdline`. There are none if the process is hidden.
fn strings(pid: u32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

/// The process that Slurm started, from which this one has its variables.
pub(super) struct Task<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
    own: Process,
    /// `None` if it is no ancestor, as in a container with its own process numbers, or under `tmux`.
    process: Option<Process>,
}

impl<'a> Task<'a> {
    /// The task, if it is the first of its step. No other has a terminal or is a batch script.
    pub(super) fn first(variable: &'a dyn Fn(&str) -> Option<String>) -> Option<Self> {
        variable("SLURM_PROCID").filter(|number| number == "0")?;
        let pid: u32 = variable("SLURM_TASK_PID")?.parse().ok()?;
        let own = || Process::read(std::process::id());
        let lineage = std::iter::successors(own(), |process| Process::read(process.parent_pid));
        Some(Self {
            variable,
            own: own()?,
            process: lineage.take(MAX_ANCESTORS).find(|process| process.pid == pid),
        })
    }

    /// Whether this process is the only one of its kind, whatever number of tasks the variables give.
    pub(super) fn has_no_fellows(&self) -> bool {
        self.is_batch_script() || self.is_at_a_prompt()
    }

    /// The variable `name`, as Slurm gave it to the task.
    pub(super) fn original(&self, name: &str) -> Option<String> {
        let entries = strings(self.process.as_ref()?.pid, "environ");
        let value = entries.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        value.filter(|value| !value.is_empty()).map(str::to_owned)
    }

    /// The title of the task's parent, such as `slurmstepd: [12.batch]`. Many clusters hide root's processes.
    fn parent_title(&self) -> Option<String> {
        strings(self.process.as_ref()?.parent_pid, "cmdline").into_iter().next()
    }

    fn is_batch_script(&self) -> bool {
        let runs_the_script =
            |task: &Process| strings(task.pid, "cmdline").iter().any(|word| word.ends_with("/slurm_script"));
        // Slurm lists the tasks on this node afresh, and leaves the submitting step's count of them.
        let has_stale_count = || {
            let counts = (self.variable)("SLURM_STEP_TASKS_PER_NODE")?;
            let first = counts.split(|c: char| !c.is_ascii_digit()).next()?;
            Some(
                (self.variable)("SLURM_NODEID")? == "0"
                    && (self.variable)("SLURM_GTIDS")? == "0"
                    && first != "1",
            )
        };
        (self.variable)("ENVIRONMENT").is_some_and(|sort| sort == "BATCH")
            && match self.parent_title().filter(|title| is_step_daemon(title)) {
                Some(title) => title.contains(".batch"),
                None => self.process.as_ref().is_some_and(runs_the_script) || has_stale_count() == Some(true),
            }
    }

    /// Whether this process was started from a prompt on the terminal of `srun --pty`.
    fn is_at_a_prompt(&self) -> bool {
        (self.variable)("SLURM_PTY_PORT").is_some()
            && match &self.process {
                None => self.own.has_terminal,
                Some(task) if task.pid == self.own.pid => false,
                // Something stands between Slurm and the task, and may keep the terminal to itself.
                Some(_) if self.parent_title().is_some_and(|title| !is_step_daemon(&title)) => true,
                // A shell at a prompt gives each command a process group of its own, and a script does not.
                Some(task) => {
                    task.has_terminal
                        && (task.group != self.own.group || is_bare_shell(&strings(task.pid, "cmdline")))
                }
            }
    }
}

fn is_step_daemon(title: &str) -> bool {
    title.split([':', ' ']).next().is_some_and(|program| program.ends_with("slurmstepd"))
}

/// Whether `command` is a shell's with neither a script nor `-c` and its text.
fn is_bare_shell(command: &[String]) -> bool {
    command.split_first().is_some_and(|(program, arguments)| {
        program.ends_with("sh") && arguments.iter().all(|word| word.starts_with('-'))
    })
}
