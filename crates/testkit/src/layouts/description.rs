//! A layout as text, both ways: a line such as `0: vector [numblks 2, blklen 3, stride 4]` for each level.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::Layout;
use super::constructor::{Constructor, Order, Unit};
use crate::Error;

const MAX_LEVELS: usize = 9;
/// A long list shows this many items at each end.
const SHOWN: usize = 10;
const ORDERS: [&str; 2] = ["MPI_ORDER_C", "MPI_ORDER_FORTRAN"];

impl Display for Layout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "nesting levels: {}", self.chain.levels.len())?;
        for (level, (constructor, _)) in self.chain.levels.iter().rev().enumerate() {
            writeln!(out, "{level}: {constructor}")?;
        }
        writeln!(out, "base: {}{}", if self.base.is_struct() { "struct of " } else { "" }, self.base)
    }
}

fn list<T: Display>(items: &[T]) -> String {
    let joined = |items: &[T]| items.iter().map(T::to_string).collect::<Vec<_>>().join(",");
    if items.len() > 2 * SHOWN {
        format!("({},...,{})", joined(&items[..SHOWN]), joined(&items[items.len() - SHOWN..]))
    } else {
        format!("({})", joined(items))
    }
}

impl Display for Constructor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (blocks, h) = (self.blocks(), |unit: &Unit| if *unit == Unit::Bytes { "h" } else { "" });
        match self {
            Self::Contiguous { length } => write!(out, "contig [blklen {length}]"),
            Self::Duplicate => write!(out, "dup []"),
            Self::Resized { lower, extent } => write!(out, "resized [lb {lower}, extent {extent}]"),
            Self::Vector { unit, length, stride, .. } => {
                write!(out, "{}vector [numblks {blocks}, blklen {length}, stride {stride}]", h(unit))
            }
            Self::IndexedBlock { unit, length, displacements } => {
                write!(
                    out,
                    "blk{}indx [numblks {blocks}, blklen {length}, displs {}]",
                    h(unit),
                    list(displacements)
                )
            }
            Self::Indexed { unit, lengths, displacements } => {
                let (lengths, displacements) = (list(lengths), list(displacements));
                write!(
                    out,
                    "{}indexed [numblks {blocks}, blklens {lengths}, displs {displacements}]",
                    h(unit)
                )
            }
            Self::Subarray { sizes, subsizes, starts, order } => {
                write!(out, "subarray [ndims {}, sizes {}, ", sizes.len(), list(sizes))?;
                write!(
                    out,
                    "subsizes {}, starts {}, order {}]",
                    list(subsizes),
                    list(starts),
                    ORDERS[*order as usize]
                )
            }
            Self::Structure { lengths, displacements } => {
                write!(
                    out,
                    "structure [numblks {blocks}, blklen {}, displs {}]",
                    list(lengths),
                    list(displacements)
                )
            }
        }
    }
}

/// The constructors of a description, outermost first. Its first and last lines may be there or not.
pub(super) fn parse(description: &str) -> Result<Vec<Constructor>, Error> {
    let mut levels = Vec::new();
    let parts = description.lines().flat_map(|line| line.split_inclusive(']')).map(str::trim);
    for part in parts
        .filter(|part| !(part.is_empty() || part.starts_with("nesting levels:") || part.starts_with("base:")))
    {
        if levels.len() == MAX_LEVELS {
            return Err(Error::Malformed(format!("bad description: it has more than {MAX_LEVELS} levels")));
        }
        let malformed = |reason| Error::Malformed(format!("bad description {part:?}: {reason}"));
        levels.push(parse_level(part).map_err(malformed)?);
    }
    Ok(levels)
}

/// What is wrong with the line of one level. A key is that of a field, such as `blklen`.
#[derive(Debug)]
enum LevelError<'a> {
    Misshapen,
    UnknownConstructor(&'a str),
    UnknownOrder,
    LeftOver(&'a str),
    MissingKey(&'static str),
    NotANumber { key: &'static str, text: &'a str },
    NotAList(&'static str),
    ShortenedList(&'static str),
    WrongLength { key: &'static str, found: usize, wanted: usize },
}

impl Display for LevelError<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misshapen => write!(out, "the form of a level is `0: contig [blklen 4]`"),
            Self::UnknownConstructor(name) => write!(out, "{name:?} is not a constructor"),
            Self::UnknownOrder => write!(out, "the order must be {}", ORDERS.join(" or ")),
            Self::LeftOver(rest) => write!(out, "{rest:?} is left over"),
            Self::MissingKey(key) => write!(out, "{key} is missing"),
            Self::NotANumber { key, text } => {
                write!(out, "{key} has {text:?}, which is not a number in range")
            }
            Self::NotAList(key) => write!(out, "{key} must be a list in parentheses"),
            Self::ShortenedList(key) => {
                write!(out, "the list of {key} is shortened; make the layout from its seed and index")
            }
            Self::WrongLength { key, found, wanted } => write!(out, "{key} has {found} items, not {wanted}"),
        }
    }
}

fn parse_level(text: &str) -> Result<Constructor, LevelError<'_>> {
    let parts = || text.strip_suffix(']')?.split_once(':')?.1.split_once('[');
    let (name, parameters) = parts().ok_or(LevelError::Misshapen)?;
    let (name, mut fields) = (name.trim(), Fields(parameters));
    let unit = if matches!(name, "hvector" | "blkhindx" | "hindexed") { Unit::Bytes } else { Unit::Children };
    let constructor = match name {
        "contig" => Constructor::Contiguous { length: fields.number("blklen")? },
        "dup" => Constructor::Duplicate,
        "resized" => Constructor::Resized { lower: fields.number("lb")?, extent: fields.number("extent")? },
        "vector" | "hvector" => {
            let (blocks, length) = (fields.number("numblks")?, fields.number("blklen")?);
            Constructor::Vector { unit, blocks, length, stride: fields.number("stride")? }
        }
        "blkindx" | "blkhindx" => {
            let (blocks, length) = (fields.number("numblks")?, fields.number("blklen")?);
            Constructor::IndexedBlock { unit, length, displacements: fields.list("displs", blocks)? }
        }
        "indexed" | "hindexed" => {
            let blocks = fields.number("numblks")?;
            let lengths = fields.list("blklens", blocks)?;
            Constructor::Indexed { unit, lengths, displacements: fields.list("displs", blocks)? }
        }
        "structure" => {
            let blocks = fields.number("numblks")?;
            let lengths = fields.list("blklen", blocks)?;
            Constructor::Structure { lengths, displacements: fields.list("displs", blocks)? }
        }
        "subarray" => {
            let dimensions = fields.number("ndims")?;
            let [sizes, subsizes, starts] =
                ["sizes", "subsizes", "starts"].map(|key| fields.list(key, dimensions));
            let (sizes, subsizes, starts, order) = (sizes?, subsizes?, starts?, fields.take("order")?);
            let order = [Order::C, Order::Fortran].into_iter().find(|&known| ORDERS[known as usize] == order);
            let order = order.ok_or(LevelError::UnknownOrder)?;
            Constructor::Subarray { sizes, subsizes, starts, order }
        }
        _ => return Err(LevelError::UnknownConstructor(name)),
    };
    match fields.0.trim() {
        "" => Ok(constructor),
        rest => Err(LevelError::LeftOver(rest)),
    }
}

/// What is still unread of `key value, key (list), ...`.
struct Fields<'a>(&'a str);

fn number<'a, T: FromStr>(key: &'static str, text: &'a str) -> Result<T, LevelError<'a>> {
    match text.trim() {
        "..." => Err(LevelError::ShortenedList(key)),
        text => text.parse().map_err(|_| LevelError::NotANumber { key, text }),
    }
}

impl<'a> Fields<'a> {
    fn take(&mut self, key: &'static str) -> Result<&'a str, LevelError<'a>> {
        let rest = self.0.trim_start().strip_prefix(key).ok_or(LevelError::MissingKey(key))?.trim_start();
        let list_end = if rest.starts_with('(') { rest.find(')').unwrap_or(rest.len()) } else { 0 };
        let (value, rest) =
            rest.split_at(rest[list_end..].find(',').map_or(rest.len(), |comma| list_end + comma));
        self.0 = rest.strip_prefix(',').unwrap_or(rest);
        Ok(value.trim())
    }

    fn number<T: FromStr>(&mut self, key: &'static str) -> Result<T, LevelError<'a>> {
        number(key, self.take(key)?)
    }

    fn list<T: FromStr>(&mut self, key: &'static str, length: usize) -> Result<Vec<T>, LevelError<'a>> {
        let inside = self.take(key)?.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let items = inside.ok_or(LevelError::NotAList(key))?.split(',');
        let items: Vec<_> = items.map(|item| number(key, item)).collect::<Result<_, _>>()?;
        if items.len() == length {
            Ok(items)
        } else {
            Err(LevelError::WrongLength { key, found: items.len(), wanted: length })
        }
    }
}
