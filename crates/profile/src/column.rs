//! A column of 64-bit numbers that takes only the room which its widest number needs.
//!
//! A profile may have millions of sites, and nearly all of their figures fit in one or two bytes.

/// Numbers by index. Every index that has not been set holds 0, and takes no room beyond the last that has.
#[derive(Clone, Debug)]
pub struct Column(Cells);

/// The cells are signed, so that a wrapping sum which is briefly below zero stays narrow.
#[derive(Clone, Debug)]
enum Cells {
    One(Vec<i8>),
    Two(Vec<i16>),
    Four(Vec<i32>),
    Eight(Vec<i64>),
}

macro_rules! with_cells {
    ($cells:expr, $name:ident => $work:expr) => {
        match $cells {
            Cells::One($name) => $work,
            Cells::Two($name) => $work,
            Cells::Four($name) => $work,
            Cells::Eight($name) => $work,
        }
    };
}

impl Default for Column {
    fn default() -> Self {
        Self(Cells::One(Vec::new()))
    }
}

impl Column {
    /// The number at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> u64 {
        with_cells!(&self.0, cells => load(cells, index) as u64)
    }

    /// Replaces the number at `index` with what `change` makes of it.
    #[inline]
    pub fn update(&mut self, index: usize, change: impl FnOnce(u64) -> u64) {
        let unstored = with_cells!(&mut self.0, cells => {
            let number = change(load(cells, index) as u64) as i64;
            store(cells, index, number).err()
        });
        if let Some(TooWide(number)) = unstored {
            self.widen_for(index, number);
        }
    }

    /// Replaces the number at `index`.
    #[inline]
    pub fn set(&mut self, index: usize, number: u64) {
        self.update(index, |_| number);
    }

    /// Each number that is not 0, with its index, in rising order.
    pub fn nonzero(&self) -> impl Iterator<Item = (usize, u64)> + Clone {
        let length = with_cells!(&self.0, cells => cells.len());
        (0..length).map(|index| (index, self.get(index))).filter(|&(_, number)| number != 0)
    }

    #[cold]
    fn widen_for(&mut self, index: usize, number: i64) {
        fn widened<Narrow: Copy, Wide: From<Narrow>>(cells: &[Narrow]) -> Vec<Wide> {
            cells.iter().map(|&cell| cell.into()).collect()
        }
        self.0 = match &self.0 {
            Cells::One(cells) => Cells::Two(widened(cells)),
            Cells::Two(cells) => Cells::Four(widened(cells)),
            Cells::Four(cells) => Cells::Eight(widened(cells)),
            Cells::Eight(_) => unreachable!("every number fits in eight bytes"),
        };
        self.set(index, number as u64);
    }
}

/// This number does not fit in a cell.
struct TooWide(i64);

#[inline]
fn load<Cell: Copy + Into<i64>>(cells: &[Cell], index: usize) -> i64 {
    cells.get(index).map_or(0, |&cell| cell.into())
}

#[inline]
fn store<Cell: Copy + Default + TryFrom<i64>>(
    cells: &mut Vec<Cell>,
    index: usize,
    number: i64,
) -> Result<(), TooWide> {
    let cell = Cell::try_from(number).map_err(|_| TooWide(number))?;
    if index < cells.len() {
        cells[index] = cell;
    } else if number != 0 {
        if index > cells.len() {
            cells.resize(index, Cell::default());
        }
        cells.push(cell);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(column: &Column) -> usize {
        with_cells!(&column.0, cells => size_of_val(&cells[..]))
    }

    #[test]
    fn widening_keeps_every_number() {
        let numbers = [1, 127, 128, 0, 40_000, u64::MAX, 1 << 31, 1 << 63, 5];
        let mut column = Column::default();
        for (index, number) in numbers.into_iter().enumerate() {
            column.set(index * 2, number);
            assert!((0..=index).all(|earlier| column.get(earlier * 2) == numbers[earlier]));
        }
        assert_eq!((column.get(1), column.get(1000), column.nonzero().count()), (0, 0, 8));
    }

    #[test]
    fn zeros_take_no_room_and_a_sum_below_zero_stays_narrow() {
        let mut column = Column::default();
        column.set(1_000_000, 0);
        assert_eq!(bytes(&column), 0);
        column.update(9, |sum| sum.wrapping_sub(100));
        column.update(9, |sum| sum.wrapping_add(103));
        assert_eq!((column.get(9), bytes(&column)), (3, 10));
    }
}
