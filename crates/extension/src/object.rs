//! Safe use of Python's objects. One can only be had within a call from the interpreter, which holds its lock.

use core::mem::ManuallyDrop;
use core::ptr::{NonNull, null_mut};
use core::slice;

use crate::abi::{self, PyObject};

/// A reference that keeps its object alive.
#[repr(transparent)]
pub struct Object(NonNull<PyObject>);

/// An exception is set.
pub struct Raised;

pub enum Step {
    Yielded(Object),
    Returned(Object),
}

/// # Safety
///
/// `first` and `count` are the arguments of a call from the interpreter, which lasts as long as `'a`.
pub unsafe fn arguments<'a>(first: *const *mut PyObject, count: isize) -> Result<&'a [Object; 4], Raised> {
    if count == 4 {
        // SAFETY: They are four live objects, and an `Object` is a pointer to one.
        return Ok(unsafe { &*first.cast() });
    }
    // SAFETY: The lock is held.
    unsafe { abi::PyErr_BadArgument() };
    Err(Raised)
}

impl Object {
    pub fn into_raw(self) -> *mut PyObject {
        ManuallyDrop::new(self).raw()
    }

    /// Takes over what a function of the interpreter has returned.
    fn own(returned: *mut PyObject) -> Result<Self, Raised> {
        NonNull::new(returned).map(Self).ok_or(Raised)
    }

    fn raw(&self) -> *mut PyObject {
        self.0.as_ptr()
    }

    /// Itself, if it has exactly that type. A subclass may behave otherwise.
    fn of(&self, kind: *const PyObject) -> Option<*mut PyObject> {
        // SAFETY: It is alive.
        (unsafe { (*self.raw()).kind } == kind).then(|| self.raw())
    }

    /// None also for an `int` that is too large.
    pub fn as_int(&self) -> Option<i64> {
        let (number, mut overflow) = (self.of(&raw const abi::PyLong_Type)?, 0);
        // SAFETY: It is an `int`, for which this cannot raise.
        let value = unsafe { abi::PyLong_AsLongLongAndOverflow(number, &mut overflow) };
        (overflow == 0).then_some(value)
    }

    /// In UTF-8, and so None also for a `str` with a surrogate.
    pub fn as_str(&self) -> Option<&[u8]> {
        let (text, mut length) = (self.of(&raw const abi::PyUnicode_Type)?, 0);
        // SAFETY: It is a `str`, which keeps these bytes unchanged for as long as it lives.
        unsafe {
            let start = abi::PyUnicode_AsUTF8AndSize(text, &mut length);
            if start.is_null() {
                abi::PyErr_Clear();
                return None;
            }
            Some(slice::from_raw_parts(start, length as usize))
        }
    }

    /// Calls `read` with the two items of a pair.
    pub fn with_pair<T>(&self, read: impl FnOnce(&Self, &Self) -> T) -> Option<T> {
        let tuple = self.of(&raw const abi::PyTuple_Type)?;
        // SAFETY: It is a tuple, which keeps its items alive. They are only lent, so they are not dropped.
        unsafe {
            let item = |index| Self::own(abi::PyTuple_GetItem(tuple, index)).ok().map(ManuallyDrop::new);
            if abi::PyTuple_Size(tuple) == 2 { Some(read(&*item(0)?, &*item(1)?)) } else { None }
        }
    }

    /// Adds `parts` to a `bytearray` of fewer than `most` bytes, and says whether it was one.
    #[inline(always)]
    pub fn extend_if_shorter(&self, most: i64, parts: [&[u8]; 4]) -> Result<bool, Raised> {
        let Some(array) = self.of(&raw const abi::PyByteArray_Type) else { return Ok(false) };
        let added: usize = parts.iter().map(|part| part.len()).sum();
        // SAFETY: It is a `bytearray`, which gains room for `parts` first. Nothing here runs Python code, which could
        // resize it, and no slice of it is ever lent, so `parts` lie elsewhere.
        unsafe {
            let length = abi::PyByteArray_Size(array);
            if length as i64 >= most {
                return Ok(false);
            }
            if abi::PyByteArray_Resize(array, length + added as isize) != 0 {
                return Err(Raised);
            }
            let mut end = abi::PyByteArray_AsString(array).offset(length);
            for part in parts {
                end.copy_from_nonoverlapping(part.as_ptr(), part.len());
                end = end.add(part.len());
            }
        }
        Ok(true)
    }

    /// Runs an iterator as far as its next item.
    pub fn resume(&self) -> Result<Step, Raised> {
        let mut given = null_mut();
        // SAFETY: This takes any object, and gives a new reference unless it raises.
        match unsafe { abi::PyIter_Send(self.raw(), &raw mut abi::_Py_NoneStruct, &mut given) } {
            abi::PYGEN_NEXT => Self::own(given).map(Step::Yielded),
            abi::PYGEN_RETURN => Self::own(given).map(Step::Returned),
            _ => Err(Raised),
        }
    }

    pub fn call(&self, argument: &Self) -> Result<Self, Raised> {
        // SAFETY: This takes any objects, and a null pointer ends them.
        Self::own(unsafe {
            abi::PyObject_CallFunctionObjArgs(self.raw(), argument.raw(), null_mut::<PyObject>())
        })
    }

    pub fn boolean(value: bool) -> Result<Self, Raised> {
        // SAFETY: The lock is held.
        Self::own(unsafe { abi::PyBool_FromLong(value.into()) })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: The reference is this one's own.
        unsafe { abi::Py_DecRef(self.raw()) }
    }
}
