//! Reads and writes a profile's files, each of which holds one message.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use prost::Message;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::Store;
use super::file_names::{IMAGE, PARTIAL, image_stem};
use crate::image_encoder::ImageFinisher;
use crate::{Error, Image, container};

impl Store {
    /// Reads the message in the file with this `stem` and `extension`.
    pub fn read<M: Message + Default>(&self, stem: &str, extension: &str) -> Result<M, Error> {
        let path = self.file(stem, extension);
        let status = fs::metadata(&path).map_err(Error::io("read", &path))?;
        if !status.is_file() {
            return Err(Error::Damaged { path, reason: "it is not a regular file".into() });
        }
        if status.len() > container::MAX_MESSAGE_BYTES {
            return Err(Error::Damaged { path, reason: "it has more than 4 GiB".into() });
        }
        container::decode(&fs::read(&path).map_err(Error::io("read", &path))?, &path)
    }

    pub(crate) fn read_image(&self, stem: &str) -> Result<Image, Error> {
        let mut image: Image = self.read(stem, IMAGE)?;
        image.add_missing_site_ids();
        if !image.is_sound() {
            return Err(Error::Damaged {
                path: self.file(stem, IMAGE),
                reason: "its tables disagree".into(),
            });
        }
        Ok(image)
    }

    /// Writes a file whole or not at all.
    pub fn write(&self, stem: &str, extension: &str, message: &impl Message) -> Result<(), Error> {
        self.write_through(stem, extension, container::encode(message), |partial, path| {
            fs::rename(partial, path)
        })
    }

    /// Writes the file of `image`, which `finisher` has begun, whole or not at all.
    pub(crate) fn write_image(&self, image: &Image, finisher: ImageFinisher) -> Result<(), Error> {
        self.write_through(&image_stem(image), IMAGE, finisher.finish(image), |partial, path| {
            fs::rename(partial, path)
        })
    }

    /// Writes a file whole, unless it is there. Of all who try, on any machine, exactly one is told `true`.
    pub fn write_new(&self, stem: &str, extension: &str, message: &impl Message) -> Result<bool, Error> {
        self.write_through(stem, extension, container::encode(message), |partial, path| {
            let placed = fs::hard_link(partial, path).or_else(|error| match error.kind() {
                // NFS may repeat a request that has worked, and then say that the name is taken.
                _ if fs::metadata(partial).is_ok_and(|status| status.nlink() > 1) => Ok(()),
                ErrorKind::AlreadyExists => Err(error),
                // Some file systems have no hard links.
                _ => Ok(renameat_with(CWD, partial, CWD, path, RenameFlags::NOREPLACE)?),
            });
            let _ = fs::remove_file(partial);
            match placed {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
                placed => placed.map(|()| true),
            }
        })
    }

    /// Writes `bytes` under a name of their own, from where `place` takes them to their path.
    fn write_through<T>(
        &self,
        stem: &str,
        extension: &str,
        bytes: io::Result<Vec<u8>>,
        place: impl FnOnce(&Path, &Path) -> io::Result<T>,
    ) -> Result<T, Error> {
        let path = self.file(stem, extension);
        // Processes on two machines may have the same number.
        let unique = RandomState::new().hash_one(SystemTime::now());
        let partial = self.path.join(format!(".{stem}.{extension}.{unique:x}.{PARTIAL}"));
        // The program may have removed the directory, as `git clean` does.
        let create = || {
            File::create(&partial).or_else(|_| {
                if fs::create_dir(&self.path).is_ok() {
                    self.ignore_in_git();
                }
                File::create(&partial)
            })
        };
        let written =
            bytes.and_then(|bytes| create()?.write_all(&bytes)).and_then(|()| place(&partial, &path));
        if written.is_err() {
            let _ = fs::remove_file(&partial);
        }
        written.map_err(Error::io("write", &path))
    }
}
