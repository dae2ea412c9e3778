//! The reasons, logged with a launch, why the recorder will not be loaded into a program.

/// Why a program will run without the recorder. Profiles store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreloadBlocker {
    /// It has no dynamic loader.
    Static = 1,
    /// It is setuid or setgid, so the loader ignores the request.
    Privileged = 2,
    /// It is built for another processor or word size.
    OtherMachine = 3,
    /// It uses musl, not glibc.
    OtherLibc = 4,
    /// The recorder's own file cannot be read from there, as after `chroot`.
    LibraryOutOfReach = 5,
    /// The live directory cannot be written from there, as in a sandbox with its own `/tmp`.
    LiveDirectoryOutOfReach = 6,
}

impl PreloadBlocker {
    /// The blocker with this number.
    pub fn from_number(number: u32) -> Option<Self> {
        [
            Self::Static,
            Self::Privileged,
            Self::OtherMachine,
            Self::OtherLibc,
            Self::LibraryOutOfReach,
            Self::LiveDirectoryOutOfReach,
        ]
        .into_iter()
        .find(|&blocker| blocker as u32 == number)
    }

    /// Whether asking for the recorder would make the program's loader complain or give up.
    ///
    /// Otherwise the request is harmless, and it reaches the program's own children.
    pub fn forbids_preload(self) -> bool {
        matches!(self, Self::OtherMachine | Self::OtherLibc | Self::LibraryOutOfReach)
    }
}
