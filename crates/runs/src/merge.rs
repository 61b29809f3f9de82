use slatemill_store::Result;

use crate::Cursor;
use crate::cursor::{DIGIT_BYTES, GOES_ON, digit};

/// An input's place in the order: its section, the digit of its key, and its own number.
type Head = u128;

/// Sorts after any record's head, since no input has the top bit of its number set.
const ENDED: Head = Head::MAX << 31;

/// Merges sorted inputs. Of equal keys, those of earlier inputs come first.
///
/// A loser tree: a record costs one comparison of two integers for each doubling of the inputs, and the
/// keys themselves are read only where long ones begin alike.
pub struct Merge<C> {
    inputs: Vec<C>,
    /// Node `n` holds the loser of its children `2n` and `2n + 1`; input `i` is leaf `inputs.len() + i`.
    /// Empty until the first `advance`.
    losers: Vec<Head>,
    winner: Head,
}

impl<C: Cursor> Merge<C> {
    /// The inputs must be before their first records. Reads nothing yet.
    pub fn new(inputs: Vec<C>) -> Self {
        Self { inputs, losers: Vec::new(), winner: ENDED }
    }

    /// The index of the input that the record came from.
    #[inline]
    pub fn input(&self) -> usize {
        input_of(self.winner)
    }

    #[inline]
    pub(crate) fn inputs(&mut self) -> &mut [C] {
        &mut self.inputs
    }

    pub(crate) fn into_inputs(self) -> Vec<C> {
        self.inputs
    }

    #[inline]
    fn next_head(&mut self, index: usize) -> Result<Head> {
        let input = &mut self.inputs[index];
        if !input.advance()? {
            return Ok(ENDED);
        }
        Ok(Head::from(input.section()) << 96 | Head::from(digit(input.key())) << 32 | index as Head)
    }

    #[inline]
    fn precedes(&self, a: Head, b: Head) -> bool {
        if a >> 32 != b >> 32 || !goes_on(a) {
            return a < b;
        }
        let [of_a, of_b] = [a, b].map(|head| &self.inputs[input_of(head)].key()[DIGIT_BYTES..]);
        // Most keys end within their next digit, which spares a call to compare them.
        let (next_a, next_b) = (digit(of_a), digit(of_b));
        if next_a != next_b || next_a as u8 != GOES_ON {
            (next_a, a) < (next_b, b)
        } else {
            (of_a, a) < (of_b, b)
        }
    }

    /// Plays the first round below `node`, and returns its winner.
    fn play(&mut self, node: usize) -> Result<Head> {
        if let Some(input) = node.checked_sub(self.inputs.len()) {
            return self.next_head(input);
        }
        let (left, right) = (self.play(2 * node)?, self.play(2 * node + 1)?);
        let (winner, loser) = if self.precedes(left, right) { (left, right) } else { (right, left) };
        self.losers[node] = loser;
        Ok(winner)
    }
}

impl<C: Cursor> Cursor for Merge<C> {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        if self.winner != ENDED {
            let mut winner = self.next_head(self.input())?;
            if winner == self.winner && !goes_on(winner) {
                // The same key from the same input wins again.
                return Ok(true);
            }
            let mut node = (self.inputs.len() + self.input()) / 2;
            while node > 0 {
                let loser = self.losers[node];
                let loser_wins = self.precedes(loser, winner);
                self.losers[node] = std::hint::select_unpredictable(loser_wins, winner, loser);
                winner = std::hint::select_unpredictable(loser_wins, loser, winner);
                node /= 2;
            }
            self.winner = winner;
        } else if self.losers.len() < self.inputs.len() {
            self.losers.resize(self.inputs.len(), ENDED);
            self.winner = self.play(1)?;
        }
        Ok(self.winner != ENDED)
    }

    #[inline]
    fn section(&self) -> u32 {
        (self.winner >> 96) as u32
    }

    #[inline]
    fn key(&self) -> &[u8] {
        self.inputs[self.input()].key()
    }

    #[inline]
    fn value(&self) -> &[u8] {
        self.inputs[self.input()].value()
    }
}

#[inline]
fn input_of(head: Head) -> usize {
    head as u32 as usize
}

/// Whether the key is longer than its digit. An ended input's is not.
#[inline]
fn goes_on(head: Head) -> bool {
    (head >> 32) as u8 == GOES_ON
}
