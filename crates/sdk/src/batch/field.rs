//! What can be a key or a value.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

/// Something that can be written as a key or a value: bytes, text, a number, `format_args!`, or a tuple of
/// these, which becomes tab-separated fields.
pub trait Field {
    /// Appends the bytes to `line`, leaving what is already there alone.
    fn append_to(&self, line: &mut Vec<u8>);
}

impl<T: Field + ?Sized> Field for &T {
    #[inline(always)]
    fn append_to(&self, line: &mut Vec<u8>) {
        (**self).append_to(line);
    }
}

impl<T: Field + ToOwned + ?Sized> Field for Cow<'_, T> {
    #[inline(always)]
    fn append_to(&self, line: &mut Vec<u8>) {
        (**self).append_to(line);
    }
}

impl<const N: usize> Field for [u8; N] {
    #[inline(always)]
    fn append_to(&self, line: &mut Vec<u8>) {
        line.extend_from_slice(self);
    }
}

macro_rules! fields {
    (|$value:ident, $line:ident| $append:expr; $($type:ty),+) => {$(
        impl Field for $type {
            #[inline(always)]
            fn append_to(&self, $line: &mut Vec<u8>) {
                let $value = self;
                $append;
            }
        }
    )+};
}

fields!(|bytes, line| line.extend_from_slice(bytes.as_ref()); [u8], Vec<u8>, str, String);
// Writing to a `Vec` cannot fail.
fields!(|value, line| _ = write!(line, "{value}"); f32, f64, bool, char, fmt::Arguments<'_>);
fields!(
    |integer, line| match *integer {
        digit @ 0..=9 => line.push(b'0' + digit as u8),
        integer => line.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes()),
    };
    i16, i32, i64, i128, isize, u16, u32, u64, u128, usize
);

macro_rules! tuple {
    ($($type:ident . $index:tt),+) => {
        impl<A: Field, $($type: Field),+> Field for (A, $($type),+) {
            #[inline(always)]
            fn append_to(&self, line: &mut Vec<u8>) {
                self.0.append_to(line);
                $(
                    line.push(b'\t');
                    self.$index.append_to(line);
                )+
            }
        }
    };
}

tuple!(B.1);
tuple!(B.1, C.2);
tuple!(B.1, C.2, D.3);
