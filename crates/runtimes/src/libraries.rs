//! What MPI, the GPU drivers and allocators keep for themselves, and what they hand to the program as an object.
//!
//! Distributions strip these libraries, so the rules go by the names of files and of exported functions.

use crate::builtin_suppressions::matches;

/// Libraries that work together, and share a built-in suppression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// An implementation of MPI, with its transports and its process manager.
    Mpi,
    /// A GPU's driver, with its loader and its compiler.
    Driver,
    /// A replacement for the C library's `malloc`. Only what its constructors and its threads allocate is its own.
    Allocator,
}

impl Family {
    /// What it keeps, as reports say it.
    pub const fn what(self) -> &'static str {
        match self {
            Self::Mpi => "MPI's own state",
            Self::Driver => "a GPU driver's own state",
            Self::Allocator => "an allocator's own state",
        }
    }
}

/// Which of the blocks that a library allocates itself are gone after a clean program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frees {
    /// All of them, so any that is left belongs to an object of the program's.
    All,
    /// Those of the calls that make an object.
    Objects,
    /// Nothing can be relied on.
    Unknown,
}

/// What is known of one shared library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Library {
    /// What it is a part of.
    pub family: Family,
    /// Whether it has the interface that programs call, and calls their callbacks. Otherwise it is a dependency, which a
    /// program may also use for its own ends.
    pub is_interface: bool,
    /// What it frees.
    pub frees: Frees,
}

impl Library {
    /// Any library that defines a GPU's API, and has no rule of its own.
    pub const DRIVER: Self = Self::interface(Family::Driver, Frees::Unknown);

    const fn interface(family: Family, frees: Frees) -> Self {
        Self { family, is_interface: true, frees }
    }

    const fn dependency(family: Family) -> Self {
        Self { family, is_interface: false, frees: Frees::Unknown }
    }

    /// The library whose file is called `name`, if it is known.
    pub fn by_file(name: &str) -> Option<Self> {
        let is_named = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        LIBRARIES.iter().find(|(_, starts)| is_named(starts)).map(|&(library, _)| library)
    }

    /// The library that the function `name` is from, for one that is usually linked into the program.
    pub fn by_function(name: &str) -> Option<Self> {
        any_matches(&LINKED_CUDA_RUNTIME, name).then_some(Self::DRIVER)
    }
}

/// Libraries, and how the names of their files start. The first match counts.
#[rustfmt::skip]
const LIBRARIES: [(Library, &[&str]); 8] = [
    // `libmpi.so` may be MPICH too, but it may as well be one of the implementations that are derived from it.
    (Library::interface(Family::Mpi, Frees::All), &["libmpich.so"]),
    // The process manager, and Open MPI's transports.
    (Library::interface(Family::Mpi, Frees::Unknown), &[
        "libpmix.so", "pmix_mca_", "mca_pmix_", "mca_bml_", "mca_btl_", "mca_mtl_",
    ]),
    (Library::interface(Family::Mpi, Frees::Objects), &[
        "libmpi.so", "libmpi_abi.so", "libmpi_cray", "libmpi_gnu", "libmpi_intel", "libmpi_ibm", "libmpi_mpifh.so",
        "libmpi_usempi", "libmpi_cxx.so", "libmpifort", "libmpicxx.so", "libmpichfort.so", "libmpichcxx.so",
        "libopen-pal.so", "libopen-rte.so", "libmca_common_", "libompitrace.so", "mca_",
    ]),
    (Library::dependency(Family::Mpi), &[
        "libucp.so", "libuct", "libucs", "libucm", "libucc", "libhcoll.so", "libfabric.so", "libpsm2.so",
        "libpsm_infinipath.so", "libibverbs.so", "librdmacm.so", "libmlx5.so", "libefa.so", "libnl-", "libxpmem.so",
        "libpmi.so", "libpmi2.so", "libslurm", "libhwloc.so", "libnuma.so", "libevent_core", "libevent_pthreads",
    ]),
    (Library::interface(Family::Driver, Frees::Objects), &["libpocl"]),
    (Library::DRIVER, &["libcudart.so", "libnvidia-opencl.so", "libigdrcl.so", "libamdocl"]),
    (Library::dependency(Family::Driver), &[
        "libLLVM", "libclang-cpp.so", "libnvidia-", "libhsa", "libamd_comgr.so", "librocprofiler-register.so",
        "libdrm", "libigc.so", "libigdfcl.so", "libigdgmm.so", "libopencl-clang", "libze_",
    ]),
    (Library::dependency(Family::Allocator), &["libtcmalloc", "libjemalloc", "libmimalloc", "libtbbmalloc"]),
];

/// The functions of CUDA's runtime, which `nvcc` links statically.
const LINKED_CUDA_RUNTIME: [&str; 3] = ["^libcudart_static_", "^cudart::", "^__cudaRegister"];

/// What a call into a library leaves behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// It starts the library. No callback of the program's can run in it.
    StartUp,
    /// It makes no object for the program, so what it leaves is state that the library makes on first use.
    Operation,
    /// It may make an object, which the program must free.
    Creation,
}

/// MPI's functions, in lower case and without `MPI_`.
const MPI_START_UP: [&str; 3] = ["^init$", "^init_thread$", "^t_init_thread$"];
#[rustfmt::skip]
const MPI_OPERATIONS: [&str; 52] = [
    "finalize$", "_free", "^free_mem$", "^file_close$", "^file_delete$", "^comm_disconnect$",
    "^send$", "^bsend$", "^rsend$", "^ssend$", "^recv$", "^mrecv$", "^sendrecv", "^probe$", "^iprobe$", "^cancel$",
    "^wait", "^test", "^request_get_status", "^pack", "^unpack",
    "^barrier$", "^bcast$", "^reduce", "^allreduce$", "^scan$", "^exscan$", "^gather", "^scatter", "^allgather",
    "^alltoall", "^neighbor_",
    "^put$", "^get$", "^accumulate$", "^get_accumulate$", "^fetch_and_op$", "^compare_and_swap$", "^win_fence$",
    "^win_*lock", "^win_flush", "^win_start$", "^win_complete$", "^win_post$", "^win_wait$",
    "^file_read", "^file_write",
    // What these make cannot be freed.
    "^add_error_", "^type_create_f90_", "^register_datarep$", "^t_*_get_", "^get_*_version$",
];

const DRIVER_START_UP: [&str; 6] =
    ["^clGetPlatform", "^clIcdGetPlatform", "^clGetDeviceIDs$", "^cuInit$", "^hipInit$", "^zeInit"];
/// These make an object. `clCreateContextFromType` is left out, since it also starts the devices.
const OPENCL_CREATIONS: [&str; 5] =
    ["^clCreate", "^clCloneKernel$", "^clLinkProgram$", "^clSVMAlloc$", "^clEnqueue"];

impl Call {
    /// What the function `name` of a library in `family` does, if it is one of the family's interface.
    pub fn by_function(family: Family, name: &str) -> Option<Self> {
        match family {
            Family::Mpi => Self::of_mpi(name),
            Family::Driver if any_matches(&DRIVER_START_UP, name) => Some(Self::StartUp),
            Family::Driver if name == "clCreateContextFromType" => Some(Self::Operation),
            Family::Driver if any_matches(&OPENCL_CREATIONS, name) => Some(Self::Creation),
            Family::Driver => name.starts_with("cl").then_some(Self::Operation),
            Family::Allocator => None,
        }
    }

    /// C has `MPI_Init` and `PMPI_Init`, and Fortran also `mpi_init_`, `MPI_INIT` and `mpi_init_f08_`.
    fn of_mpi(name: &str) -> Option<Self> {
        let mut buffer = [0; 64];
        let lower = buffer.get_mut(..name.len())?;
        lower.copy_from_slice(name.as_bytes());
        lower.make_ascii_lowercase();
        let name = str::from_utf8(lower).ok()?.trim_start_matches('p').trim_end_matches('_');
        let name = name.strip_prefix("mpi_").or_else(|| name.strip_prefix("mpix_"))?;
        let suffixes = ["_large", "_f08ts", "_f08", "_f", "_c"];
        let name = suffixes.iter().fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name));
        Some(if any_matches(&MPI_START_UP, name) {
            Self::StartUp
        } else if any_matches(&MPI_OPERATIONS, name) && !name.ends_with("_init") {
            Self::Operation
        } else {
            Self::Creation
        })
    }
}

/// Functions that make lasting state, also inside a call that makes an object.
const STATE_MAKERS: [&str; 12] = [
    "^mca_base_framework_open$",
    "^mca_base_framework_register$",
    "_add_procs$",
    "^ompi_proc_",
    "^ompi_mpi_init$",
    "^ompi_mpi_instance_init",
    "^opal_hash_grow$",
    // These describe a predefined datatype when it is first used.
    "^mca_pml_ucx_init_datatype$",
    "^ompi_datatype_get_pack_description$",
    // Open MPI 5 loses these, however the program frees its communicators.
    "^ompi_group_allocate_plist_w_procs$",
    "^mca_topo_basic_query$",
    "^pocl_check_kernel_dlhandle_cache$",
];

/// Whether a library's function `name` keeps all that is allocated inside it.
pub fn makes_state(name: &str) -> bool {
    any_matches(&STATE_MAKERS, name)
}

/// The executables that start a job's ranks. Open MPI also starts one for a program that runs without a launcher.
const MPI_LAUNCHERS: [&str; 7] =
    ["orterun", "orted", "prte", "prted", "prterun", "mpiexec.hydra", "hydra_pmi_proxy"];
/// The linkers that PoCL runs on a kernel that is not in its cache.
const LINKERS: [&str; 4] = ["^ld$", "^ld.", "-ld$", "-ld."];

/// The family that a process works for as a whole, by the name of its `executable` and those of its parent's files.
pub fn helper_process<'a>(
    executable: &str,
    mut parent_files: impl Iterator<Item = &'a str>,
) -> Option<Family> {
    if MPI_LAUNCHERS.contains(&executable) {
        return Some(Family::Mpi);
    }
    (any_matches(&LINKERS, executable) && parent_files.any(|name| name.starts_with("libpocl")))
        .then_some(Family::Driver)
}

fn any_matches(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

#[cfg(test)]
mod tests {
    use super::{Call, Family};

    #[test]
    fn an_mpi_call_is_known_in_every_binding() {
        let of = |name| Call::by_function(Family::Mpi, name);
        for name in ["MPI_Init", "PMPI_Init_thread", "mpi_init_", "MPI_INIT", "pmpi_init__", "mpi_init_f08_"]
        {
            assert_eq!(of(name), Some(Call::StartUp), "{name}");
        }
        for name in ["MPI_Send", "MPI_Send_c", "mpi_bcast_f08ts_", "MPI_Comm_free", "MPI_Neighbor_alltoallw"]
        {
            assert_eq!(of(name), Some(Call::Operation), "{name}");
        }
        for name in [
            "MPI_Isend",
            "MPI_Send_init",
            "MPI_Gather_init",
            "MPI_Session_init",
            "MPI_Comm_dup",
            "MPI_Win_allocate",
            "MPI_File_iread",
            "MPI_Comm_get_info",
            "MPIX_Anything_new",
        ] {
            assert_eq!(of(name), Some(Call::Creation), "{name}");
        }
        assert_eq!([of("MPIR_Init"), of("ompi_init_f"), of("main")], [None; 3]);
    }
}
