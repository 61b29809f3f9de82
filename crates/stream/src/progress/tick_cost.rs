//! How much of a tick's time does not depend on its size, as when a function sends each batch to a distant service.

use std::time::Duration;

/// Sizes closer than this ratio say more about noise than about cost.
const TELLING_RATIO: f64 = 1.5;
/// After so many slow ticks of about one size, another size is tried.
const MOST_ALIKE: u32 = 4;

#[derive(Default)]
pub struct TickCost {
    /// The bytes and the time of the tick that later ones are compared with.
    reference: Option<(usize, Duration)>,
    /// How many ticks in a row have been slow, and of about its size.
    slow_alike: u32,
    fixed: Duration,
}

impl TickCost {
    /// Draws a line through two ticks of different sizes, and takes its time at no size.
    pub fn observe(&mut self, bytes: usize, took: Duration, is_slow: bool) {
        let mut ticks = [*self.reference.get_or_insert((bytes, took)), (bytes, took)];
        ticks.sort();
        let [(small, small_took), (large, large_took)] = ticks;
        self.slow_alike = if is_slow { self.slow_alike + 1 } else { 0 };
        if large as f64 >= small as f64 * TELLING_RATIO {
            let by_size =
                large_took.saturating_sub(small_took).mul_f64(small as f64 / (large - small) as f64);
            self.fixed = small_took.min(large_took).saturating_sub(by_size);
            (self.reference, self.slow_alike) = (Some((bytes, took)), 0);
        }
        self.fixed = self.fixed.min(took);
    }

    pub fn fixed(&self) -> Duration {
        self.fixed
    }

    /// Whether ticks that are slow have stayed at one size, which cannot show why they are.
    pub fn needs_larger_tick(&self) -> bool {
        self.slow_alike >= MOST_ALIKE
    }
}
