//! Words as they are spelt, and the terms that they become. Each spelling is analysed once.

use std::hash::BuildHasher;
use std::ops::{BitOr, Range};

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use crate::{Tokenizer, simd};

const DROPPED: u32 = u32::MAX;
/// A key has a spelling of up to this many bytes, and its length.
const SHORT: usize = 15;

/// Visits the runs of ASCII letters and digits.
#[inline]
pub fn each_ascii_word(text: &[u8], mut visit: impl FnMut(Range<usize>)) {
    let (whole, rest) = text.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    // The start of a word that goes on in the next chunk.
    let mut open = None;
    for (chunk, offset) in whole.iter().chain([&last]).zip((0..).step_by(64)) {
        let halves = chunk.as_chunks().0;
        let inside =
            u64::from(simd::alphanumeric(&halves[0])) | u64::from(simd::alphanumeric(&halves[1])) << 32;
        let after = inside << 1 | u64::from(open.is_some());
        let (mut starts, mut ends) = (inside & !after, after & !inside);
        let take = |bits: &mut u64| {
            let at = offset + bits.trailing_zeros() as usize;
            *bits &= bits.wrapping_sub(1);
            at
        };
        while ends != 0 {
            let start = open.take().unwrap_or_else(|| take(&mut starts));
            visit(start..take(&mut ends));
        }
        if starts != 0 {
            open = Some(take(&mut starts));
        }
    }
}

/// A set of first bytes, in either letter case. It may hold a few more than were put in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Initials(u64);

impl Initials {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    /// Digits keep their low six bits, and letters their low five.
    #[inline]
    pub fn of(byte: u8) -> Self {
        Self(1 << (if byte < b'@' { byte } else { byte & 31 }))
    }

    #[inline]
    pub fn has(self, byte: u8) -> bool {
        self.0 & Self::of(byte).0 != 0
    }
}

impl BitOr for Initials {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Distinct terms, numbered as they come.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    text: String,
    ends: Vec<usize>,
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

fn term<'a>(text: &'a str, ends: &[usize], number: u32) -> &'a str {
    &text[number.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[number as usize]]
}

impl Terms {
    #[inline]
    pub fn get(&self, number: u32) -> &str {
        term(&self.text, &self.ends, number)
    }

    pub fn count(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn find(&self, wanted: &str) -> Option<u32> {
        self.numbers.find(self.hasher.hash_one(wanted), |number| self.get(*number) == wanted).copied()
    }

    pub fn bytes(&self) -> usize {
        self.text.capacity() + 8 * self.ends.capacity() + self.numbers.allocation_size()
    }

    pub fn number(&mut self, wanted: &str) -> u32 {
        if let Some(number) = self.find(wanted) {
            return number;
        }
        let Self { text, ends, numbers, hasher } = self;
        let hash = hasher.hash_one(wanted);
        text.push_str(wanted);
        ends.push(text.len());
        let number = ends.len() as u32 - 1;
        numbers.insert_unique(hash, number, |number| hasher.hash_one(term(text, ends, *number)));
        number
    }
}

/// The term of each spelling so far. It grows until it is cleared.
#[derive(Debug, Clone, Default)]
pub struct Memo {
    pub terms: Terms,
    short: HashMap<[u32; 4], u32>,
    long: HashMap<Box<str>, u32>,
    long_bytes: usize,
}

/// It reads past the word where the text goes on, because a copy of its own length takes a call.
#[inline]
fn short_key(text: &[u8], span: Range<usize>) -> [u32; 4] {
    let bytes = text[span.start..].first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; SHORT + 1];
        padded[..span.len()].copy_from_slice(&text[span.clone()]);
        padded
    });
    let key =
        u128::from_le_bytes(bytes) & ((1 << (8 * span.len())) - 1) | (span.len() as u128) << (8 * SHORT);
    [key as u32, (key >> 32) as u32, (key >> 64) as u32, (key >> 96) as u32]
}

impl Memo {
    /// The number of the term that `text[span]` becomes, unless it is dropped. `filters` takes a
    /// whole text as one word.
    #[inline]
    pub fn number(&mut self, text: &str, span: Range<usize>, filters: &mut impl Tokenizer) -> Option<u32> {
        let known = match span.len() <= SHORT {
            true => self.short.get(&short_key(text.as_bytes(), span.clone())),
            false => self.long.get(&text[span.clone()]),
        };
        let number = known.copied().unwrap_or_else(|| self.learn(&text[span], filters));
        (number != DROPPED).then_some(number)
    }

    #[cold]
    fn learn(&mut self, spelling: &str, filters: &mut impl Tokenizer) -> u32 {
        let mut number = DROPPED;
        filters.each(spelling, |token| number = self.terms.number(token.text));
        if spelling.len() <= SHORT {
            self.short.insert(short_key(spelling.as_bytes(), 0..spelling.len()), number);
        } else {
            self.long_bytes += spelling.len();
            self.long.insert(spelling.into(), number);
        }
        number
    }

    pub fn bytes(&self) -> usize {
        self.short.allocation_size() + self.long.allocation_size() + self.long_bytes + self.terms.bytes()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::Token;

    #[test]
    fn words_are_those_of_a_plain_split_wherever_chunks_end() {
        let rng = &mut StdRng::seed_from_u64(3);
        for length in 0..400 {
            let gaps = [0.01, 0.2, 0.8][length % 3];
            let mut letter = || if rng.random_bool(gaps) { ['/', '`', '{', ' '] } else { ['a', 'Z', '0', 'q'] }[length % 4];
            let text: String = (0..length).map(|_| letter()).collect();
            let mut words = Vec::new();
            each_ascii_word(text.as_bytes(), |span| words.push(&text[span]));
            let plain = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
            assert_eq!(words, plain.collect::<Vec<_>>());
        }
    }

    /// Lowers a word, drops `the`, and counts its calls.
    struct Lower(usize);

    impl Tokenizer for Lower {
        fn each(&mut self, text: &str, mut visit: impl FnMut(Token)) {
            self.0 += 1;
            if text != "the" {
                visit(Token { text: &text.to_lowercase(), position: 0, source: text, span: 0..text.len() });
            }
        }
    }

    #[test]
    fn a_spelling_is_analysed_once_wherever_it_stands() {
        let words = ["Fox", "the", "fox", "fox\0", "fifteen_letters", "sixteen_letters_", "Sixteen_letters_"];
        let (text, mut memo, mut filters) = (words.repeat(2).join(" "), Memo::default(), Lower(0));
        let mut start = 0;
        for word in text.split(' ') {
            let number = memo.number(&text, start..start + word.len(), &mut filters);
            let expected = (word != "the").then(|| word.to_lowercase());
            assert_eq!(number.map(|number| memo.terms.get(number)), expected.as_deref());
            start += word.len() + 1;
        }
        assert_eq!((filters.0, memo.terms.count()), (words.len(), 4));
    }
}
