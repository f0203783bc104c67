//! Globs for names. A search allocates nothing, because a name is short enough for a fixed bit set.

use foldhash::HashMap;

use super::trie::{NodeId, TooManyGlobs, Trie};
use crate::hit::Hit;

/// Every character of a name lies in this range.
const FIRST_CHARACTER: u8 = b'-';
const LAST_CHARACTER: u8 = b'z';
const CHARACTERS: usize = (LAST_CHARACTER - FIRST_CHARACTER + 1) as usize;

/// Globs, grouped by their literal suffix. Each step is one character of what comes before that.
#[derive(Debug)]
pub(crate) struct HostGlobs {
    roots: HashMap<Box<[u8]>, NodeId>,
    trie: Trie<u8, Hit>,
}

/// The part of a name that comes before a literal suffix.
struct Head {
    /// For each character, the positions at which it stands.
    characters: [Positions; CHARACTERS],
    /// The position after the last character.
    end: Positions,
    before_end: Positions,
    up_to_end: Positions,
}

/// A set of positions in a name, as 256 bits. A name has at most 253 characters.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Positions {
    low: u128,
    high: u128,
}

impl HostGlobs {
    pub(crate) fn new() -> Self {
        Self {
            roots: HashMap::default(),
            trie: Trie::new(),
        }
    }

    /// Adds the glob that is `head`, then a dot, then the literal `suffix`.
    pub(crate) fn add(&mut self, head: &str, suffix: &str, hit: Hit) -> Result<(), TooManyGlobs> {
        let root = match self.roots.get(suffix.as_bytes()) {
            Some(&root) => root,
            None => {
                let root = self.trie.add_root()?;
                self.roots.insert(suffix.as_bytes().into(), root);
                root
            }
        };
        self.trie.insert(root, head.bytes(), hit)
    }

    /// Visits the globs that end in `suffix` and match the `head` before it.
    #[inline(never)]
    pub(crate) fn visit(&self, head: &str, suffix: &[u8], visit: &mut impl FnMut(Hit)) {
        if let Some(&root) = self.roots.get(suffix) {
            self.visit_below(root, Positions::only(0), &Head::new(head), visit);
        }
    }

    /// The recursion is no deeper than a glob is long, and a glob is no longer than a name.
    fn visit_below(
        &self,
        node: NodeId,
        reached: Positions,
        head: &Head,
        visit: &mut impl FnMut(Hit),
    ) {
        if reached.and(head.end) != Positions::NONE {
            for &hit in self.trie.values(node) {
                visit(hit);
            }
        }
        for (step, child) in self.trie.children(node) {
            let next = head.take_step(reached, step);
            if next != Positions::NONE {
                self.visit_below(child, next, head, visit);
            }
        }
    }
}

impl Head {
    #[inline]
    fn new(text: &str) -> Self {
        let mut characters = [Positions::NONE; CHARACTERS];
        for (position, character) in text.bytes().enumerate() {
            let known = &mut characters[usize::from(character - FIRST_CHARACTER)];
            *known = known.or(Positions::only(position));
        }
        let end = Positions::only(text.len());
        let before_end = end.onwards().inverted();
        Self {
            characters,
            end,
            before_end,
            up_to_end: before_end.or(end),
        }
    }

    /// Where one character of a glob can lead from the positions `reached`.
    #[inline]
    fn take_step(&self, reached: Positions, step: u8) -> Positions {
        match step {
            b'*' => reached.onwards().and(self.up_to_end),
            b'?' => reached.and(self.before_end).advanced(),
            FIRST_CHARACTER..=LAST_CHARACTER => {
                let standing = self.characters[usize::from(step - FIRST_CHARACTER)];
                reached.and(standing).advanced()
            }
            _ => Positions::NONE,
        }
    }
}

impl Positions {
    const NONE: Self = Self { low: 0, high: 0 };

    #[inline]
    fn only(position: usize) -> Self {
        let mut positions = Self::NONE;
        match position.checked_sub(u128::BITS as usize) {
            None => positions.low = 1 << position,
            Some(rest) => positions.high = 1 << rest,
        }
        positions
    }

    #[inline]
    fn and(self, other: Self) -> Self {
        Self {
            low: self.low & other.low,
            high: self.high & other.high,
        }
    }

    #[inline]
    fn or(self, other: Self) -> Self {
        Self {
            low: self.low | other.low,
            high: self.high | other.high,
        }
    }

    #[inline]
    fn inverted(self) -> Self {
        Self {
            low: !self.low,
            high: !self.high,
        }
    }

    /// Each position, moved on by one.
    #[inline]
    fn advanced(self) -> Self {
        let carry = self.low >> (u128::BITS - 1);
        Self {
            low: self.low << 1,
            high: (self.high << 1) | carry,
        }
    }

    /// The first position, and every one after it.
    #[inline]
    fn onwards(self) -> Self {
        // Negating a number keeps its lowest set bit, and flips every bit above that.
        let from_lowest_bit = |bits: u128| bits | bits.wrapping_neg();
        let high = match self.low {
            0 => from_lowest_bit(self.high),
            _ => u128::MAX,
        };
        Self {
            low: from_lowest_bit(self.low),
            high,
        }
    }
}
