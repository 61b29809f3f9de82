//! Numbers as the arithmetic built-ins read and write them.

use std::cmp::Ordering;

use crate::batch::Field;
use crate::{Error, Result, quote};

/// Decimals are exact as far as 38 digits go, so a sum does not depend on how its terms were grouped.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Number {
    /// `digits / 10^scale`.
    Exact {
        digits: i128,
        scale: u32,
    },
    Float(f64),
}

impl Number {
    pub(crate) const ZERO: Self = Self::Exact { digits: 0, scale: 0 };

    #[inline]
    pub(crate) fn parse(value: &[u8]) -> Result<Self> {
        if (1..=18).contains(&value.len()) && value.iter().all(u8::is_ascii_digit) {
            let digits = value.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
            return Ok(Self::Exact { digits: digits.into(), scale: 0 });
        }
        Self::parse_any(value)
    }

    fn parse_any(value: &[u8]) -> Result<Self> {
        let text = str::from_utf8(value.trim_ascii()).unwrap_or_default();
        let Some(float) = text.parse().ok().filter(|float: &f64| float.is_finite()) else {
            return Err(Error::new(format!("the value {} is not a number", quote(value))));
        };
        match Self::parse_exact(text) {
            Some(exact) => Ok(exact),
            None if text.contains(['.', 'e', 'E']) => Ok(Self::Float(float)),
            None => Err(Error::new(format!("the integer {} has more than 38 digits", quote(value)))),
        }
    }

    /// `text` is known to be a number.
    fn parse_exact(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let magnitude = (mantissa.bytes().filter(u8::is_ascii_digit))
            .try_fold(0_i128, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let scale = i32::try_from(places).ok()?.checked_sub(exponent.parse().ok()?)?;
        let digits = if text.starts_with('-') { -magnitude } else { magnitude };
        match u32::try_from(scale) {
            Ok(scale) => (scale <= 38).then_some(Self::Exact { digits, scale }),
            Err(_) => Some(Self::Exact { digits: shift(digits, scale.unsigned_abs())?, scale: 0 }),
        }
    }

    #[inline]
    pub(crate) fn add(self, other: Self) -> Result<Self> {
        let sum = match self.align(other).map(|(a, b, scale)| (a.checked_add(b), scale)) {
            Some((Some(digits), scale)) => return Ok(Self::Exact { digits, scale }),
            Some((None, 0)) => return Err(Error::new("the sum has more than 38 digits")),
            _ => self.to_float() + other.to_float(),
        };
        if sum.is_finite() {
            Ok(Self::Float(sum))
        } else {
            Err(Error::new("the sum is too large for a float"))
        }
    }

    pub(crate) fn compare(self, other: Self) -> Ordering {
        match self.align(other) {
            Some((a, b, _)) => a.cmp(&b),
            None => self.to_float().total_cmp(&other.to_float()),
        }
    }

    /// Both numbers' digits at their common scale, and that scale.
    #[inline]
    fn align(self, other: Self) -> Option<(i128, i128, u32)> {
        let (Self::Exact { digits: a, scale: of_a }, Self::Exact { digits: b, scale: of_b }) = (self, other)
        else {
            return None;
        };
        if of_a == of_b {
            return Some((a, b, of_a));
        }
        let scale = of_a.max(of_b);
        Some((shift(a, scale - of_a)?, shift(b, scale - of_b)?, scale))
    }

    fn to_float(self) -> f64 {
        match self {
            Self::Exact { digits, scale } => digits as f64 / 10_f64.powi(scale as i32),
            Self::Float(float) => float,
        }
    }
}

fn shift(digits: i128, places: u32) -> Option<i128> {
    digits.checked_mul(10_i128.checked_pow(places)?)
}

impl Field for Number {
    /// Equal numbers are written alike: with no zeros at the end of a fraction.
    fn append_to(&self, line: &mut Vec<u8>) {
        match *self {
            Self::Exact { digits, scale: 0 } => digits.append_to(line),
            Self::Exact { digits, scale } if digits % 10 == 0 => {
                Self::Exact { digits: digits / 10, scale: scale - 1 }.append_to(line);
            }
            Self::Exact { digits, scale } => {
                let sign = if digits < 0 { "-" } else { "" };
                let (magnitude, one, width) = (digits.unsigned_abs(), 10_u128.pow(scale), scale as usize);
                format_args!("{sign}{}.{:0width$}", magnitude / one, magnitude % one).append_to(line);
            }
            Self::Float(float) => format_args!("{float:?}").append_to(line),
        }
    }
}
