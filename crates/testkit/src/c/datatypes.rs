//! `MTestIsBasicDtype`, for programs that declare it through MPICH's own headers. The kit's header has it inline.

use std::ffi::{c_int, c_void};

use super::die;

/// `MPI_Type_get_envelope`. A datatype is an `int` in one MPI and a pointer in another, in the same register.
type GetEnvelope = unsafe extern "C" fn(usize, &mut c_int, &mut c_int, &mut c_int, &mut c_int) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn MTestIsBasicDtype(datatype: usize) -> c_int {
    // SAFETY: the name is a C string, and MPI's function of that name has this type.
    let get_envelope = unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"MPI_Type_get_envelope".as_ptr());
        std::mem::transmute::<*mut c_void, Option<GetEnvelope>>(function)
    };
    let Some(get_envelope) = get_envelope else {
        die(1, "ERROR: MTestIsBasicDtype found no shared MPI library; include the kit's own mtest_common.h")
    };
    let [mut integers, mut addresses, mut datatypes, mut combiner] = [0; 4];
    // SAFETY: the program vouches for its datatype.
    let error =
        unsafe { get_envelope(datatype, &mut integers, &mut addresses, &mut datatypes, &mut combiner) };
    // MPI_COMBINER_NAMED differs between MPIs. Every other combiner has at least one argument.
    (error == 0 && [integers, addresses, datatypes] == [0; 3]).into()
}
