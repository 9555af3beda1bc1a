//! The two sides of a measurement.

use std::ops::{Index, IndexMut};

/// Indexes an array that has the baseline's value first and the patched side's value second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Base,
    Patched,
}

impl Side {
    pub const ALL: [Self; 2] = [Self::Base, Self::Patched];
}

impl<T> Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}
