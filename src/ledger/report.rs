//! A book seen through one period: what every form of output starts from.

use super::book::Book;
use super::group::{self, By, Row};
use super::period::Period;
use super::tally::{self, Cell};
use crate::clock::Time;

pub struct Report<'a> {
    pub book: &'a Book,
    pub period: &'a Period,
    pub now: Time,
    pub whole: Row<'a>,
    cells: Vec<Cell<'a>>,
}

impl<'a> Report<'a> {
    pub fn new(book: &'a Book, period: &'a Period, now: Time) -> Self {
        let cells = tally::cells(book, period);
        Self { book, period, now, whole: Row::of(&cells), cells }
    }

    pub fn rows<'r>(&'r self, by: &'r [By]) -> Vec<Row<'r>> {
        group::rows(self.book, &self.cells, by)
    }
}
