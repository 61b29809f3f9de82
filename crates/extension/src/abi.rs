//! The part of CPython's stable ABI that is used. An interpreter that lacks any of it refuses to load the module.

use core::ffi::{CStr, c_char, c_int, c_long, c_longlong, c_void};
use core::ptr::{null, null_mut};

pub const METH_FASTCALL: c_int = 0x80;
pub const PYGEN_RETURN: c_int = 0;
pub const PYGEN_NEXT: c_int = 1;

#[repr(C)]
pub struct PyObject {
    references: isize,
    pub kind: *const PyObject,
}

/// `PyMethodDef`, for a function of `METH_FASTCALL`.
#[repr(C)]
pub struct Method {
    pub name: *const c_char,
    pub call: Option<unsafe extern "C" fn(*mut PyObject, *const *mut PyObject, isize) -> *mut PyObject>,
    pub flags: c_int,
    pub doc: *const c_char,
}

impl Method {
    pub const END: Self = Self { name: null(), call: None, flags: 0, doc: null() };
}

/// `PyModuleDef`, for a module with no state.
#[repr(C)]
pub struct ModuleDefinition {
    head: PyObject,
    init_index_and_copy: [usize; 3],
    name: *const c_char,
    doc: *const c_char,
    size: isize,
    methods: *mut Method,
    slots_and_hooks: [*mut c_void; 4],
}

impl ModuleDefinition {
    pub const fn new(name: &'static CStr, methods: *mut Method) -> Self {
        Self {
            head: PyObject { references: 1, kind: null() },
            init_index_and_copy: [0; 3],
            name: name.as_ptr(),
            doc: null(),
            size: 0,
            methods,
            slots_and_hooks: [null_mut(); 4],
        }
    }
}

unsafe extern "C" {
    pub static PyByteArray_Type: PyObject;
    pub static PyLong_Type: PyObject;
    pub static PyTuple_Type: PyObject;
    pub static PyUnicode_Type: PyObject;
    pub static mut _Py_NoneStruct: PyObject;

    pub fn PyBool_FromLong(value: c_long) -> *mut PyObject;
    pub fn PyByteArray_AsString(array: *mut PyObject) -> *mut u8;
    pub fn PyByteArray_Resize(array: *mut PyObject, length: isize) -> c_int;
    pub fn PyByteArray_Size(array: *mut PyObject) -> isize;
    pub fn PyErr_BadArgument() -> c_int;
    pub fn PyErr_Clear();
    pub fn PyIter_Send(iterator: *mut PyObject, sent: *mut PyObject, given: *mut *mut PyObject) -> c_int;
    pub fn PyLong_AsLongLongAndOverflow(number: *mut PyObject, overflow: *mut c_int) -> c_longlong;
    pub fn PyModuleDef_Init(definition: *mut ModuleDefinition) -> *mut PyObject;
    pub fn PyObject_CallFunctionObjArgs(function: *mut PyObject, ...) -> *mut PyObject;
    pub fn PyTuple_GetItem(tuple: *mut PyObject, index: isize) -> *mut PyObject;
    pub fn PyTuple_Size(tuple: *mut PyObject) -> isize;
    pub fn PyUnicode_AsUTF8AndSize(text: *mut PyObject, length: *mut isize) -> *const u8;
    pub fn Py_DecRef(object: *mut PyObject);
    #[cfg(panic = "abort")]
    pub fn Py_FatalError(message: *const c_char) -> !;
}
