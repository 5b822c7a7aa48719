//! A set of results, as one bit for each.

#[derive(Clone, Debug, PartialEq)]
pub struct Rows(Vec<u64>);

impl Rows {
    pub fn none(len: usize) -> Rows {
        Rows(vec![0; len.div_ceil(64)])
    }

    pub fn of(len: usize, members: impl IntoIterator<Item = usize>) -> Rows {
        let mut rows = Rows::none(len);
        members.into_iter().for_each(|row| rows.insert(row));
        rows
    }

    pub fn insert(&mut self, row: usize) {
        self.0[row / 64] |= 1 << (row % 64);
    }

    pub fn contains(&self, row: usize) -> bool {
        self.0[row / 64] >> (row % 64) & 1 == 1
    }

    pub fn add(&mut self, other: &Rows) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn and(&self, other: &Rows) -> Rows {
        Rows(self.0.iter().zip(&other.0).map(|(a, b)| a & b).collect())
    }

    pub fn without(&self, other: &Rows) -> Rows {
        Rows(self.0.iter().zip(&other.0).map(|(a, b)| a & !b).collect())
    }

    pub fn meets(&self, other: &Rows) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn is_within(&self, other: &Rows) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a & !b == 0)
    }

    pub fn shared(&self, other: &Rows) -> usize {
        self.0.iter().zip(&other.0).map(|(a, b)| (a & b).count_ones() as usize).sum()
    }

    pub fn count(&self) -> usize {
        self.shared(self)
    }

    pub fn is_empty(&self) -> bool {
        self.first().is_none()
    }

    pub fn first(&self) -> Option<usize> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().filter(|(_, word)| **word != 0).flat_map(|(index, &word)| {
            std::iter::successors(Some(word), |word| Some(word & (word - 1)).filter(|rest| *rest != 0))
                .map(move |word| index * 64 + word.trailing_zeros() as usize)
        })
    }
}
