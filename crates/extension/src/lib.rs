//! `slatemill_extension`: what `slatemill_pairs.py` does, in native code. That file describes the two functions, and runs
//! wherever this cannot be loaded.
//!
//! The build script of `slatemill-functions` compiles it, and the worker carries the result. It links to no library and
//! uses only the stable ABI of CPython 3.10, so one file serves every image.

#![no_std]
#![expect(unsafe_code, reason = "the same loop in Python takes three times as long")]

mod abi;
mod object;

use core::ptr::{null, null_mut};

use abi::{Method, ModuleDefinition, PyObject};
use object::{Object, Raised, Step};

/// The longest `i64` in decimal.
const DIGITS: usize = 20;

/// The text of an `int`, or of a `str` that has none of the `refused` bytes.
#[inline(always)]
fn field<'a>(value: &'a Object, refused: &[u8], digits: &'a mut [u8; DIGITS]) -> Option<&'a [u8]> {
    match value.as_str() {
        Some(text) => text.iter().all(|byte| *byte > b'\r' || !refused.contains(byte)).then_some(text),
        None => value.as_int().map(|number| decimal(number, digits)),
    }
}

fn decimal(number: i64, digits: &mut [u8; DIGITS]) -> &[u8] {
    let (mut rest, mut start) = (number.unsigned_abs(), DIGITS);
    while rest > 0 || start == DIGITS {
        start -= 1;
        (digits[start], rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    if number < 0 {
        start -= 1;
        digits[start] = b'-';
    }
    &digits[start..]
}

#[inline(always)]
fn append(lines: &Object, most: i64, key: &Object, value: &Object) -> Result<bool, Raised> {
    let [key_digits, value_digits] = &mut [[0; DIGITS]; 2];
    match (field(key, b"\t\n\r", key_digits), field(value, b"\n\r", value_digits)) {
        (Some(key), Some(value)) => lines.extend_if_shorter(most, [key, b"\t", value, b"\n"]),
        _ => Ok(false),
    }
}

fn append_pair([lines, most, key, value]: &[Object; 4]) -> Result<Object, Raised> {
    append(lines, most.as_int().unwrap_or(0), key, value).and_then(Object::boolean)
}

fn append_pairs([lines, most, items, take]: &[Object; 4]) -> Result<Object, Raised> {
    let most = most.as_int().unwrap_or(0);
    loop {
        let item = match items.resume()? {
            Step::Yielded(item) => item,
            Step::Returned(value) => return Ok(value),
        };
        if !item.with_pair(|key, value| append(lines, most, key, value)).unwrap_or(Ok(false))? {
            take.call(&item)?;
        }
    }
}

macro_rules! method {
    ($name:literal, $function:ident) => {{
        unsafe extern "C" fn call(
            _: *mut PyObject,
            first: *const *mut PyObject,
            count: isize,
        ) -> *mut PyObject {
            // SAFETY: The interpreter lends these arguments for the call, and holds its lock.
            let arguments = unsafe { object::arguments(first, count) };
            arguments.and_then($function).map_or(null_mut(), Object::into_raw)
        }
        Method { name: $name.as_ptr(), call: Some(call), flags: abi::METH_FASTCALL, doc: null() }
    }};
}

static mut METHODS: [Method; 3] =
    [method!(c"append_pair", append_pair), method!(c"append_pairs", append_pairs), Method::END];
static mut MODULE: ModuleDefinition =
    ModuleDefinition::new(c"slatemill_extension", (&raw mut METHODS).cast());

#[unsafe(no_mangle)]
unsafe extern "C" fn PyInit_slatemill_extension() -> *mut PyObject {
    // SAFETY: The definition lives for ever, and only the interpreter touches it.
    unsafe { abi::PyModuleDef_Init(&raw mut MODULE) }
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: The message ends in a zero byte.
    unsafe { abi::Py_FatalError(c"slatemill_extension panicked".as_ptr()) }
}
