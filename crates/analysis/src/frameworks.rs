//! Frameworks: the caches that hide their blocks, the requests that they try again, and the annotations that they offer.

use std::collections::BTreeSet;

use crate::text::text;
use crate::{CallTree, Failure, Kind, Labels, Notice, Sites, Warning};

/// A framework's cache of accelerator memory.
struct Cache {
    /// Parts of the paths of the libraries that fill it.
    paths: &'static [&'static str],
    name: &'static str,
    /// Whether its blocks are the kind `tensor`, where the framework is used in the usual way.
    has_tensors: bool,
    /// How to have it take each block from the driver.
    remedy: &'static str,
}

const TORCH_CACHES: [&str; 2] = ["libc10_cuda", "libc10_hip"];
const CACHES: [Cache; 6] = [
    Cache { paths: &TORCH_CACHES, name: "PyTorch", has_tensors: true, remedy: TORCH_REMEDY },
    Cache {
        paths: &["libc10_xpu"],
        name: "PyTorch",
        has_tensors: false,
        remedy: "call torch.xpu.memory_stats()",
    },
    Cache {
        paths: &["xla_cuda_plugin", "xla_rocm_plugin", "xla_extension"],
        name: "JAX",
        has_tensors: true,
        remedy: "set XLA_PYTHON_CLIENT_ALLOCATOR=platform",
    },
    Cache {
        paths: &["/cupy/cuda/memory."],
        name: "CuPy",
        has_tensors: false,
        remedy: "call cupy.cuda.set_allocator(None)",
    },
    Cache {
        paths: &["libonnxruntime_providers_cuda", "libonnxruntime_providers_rocm"],
        name: "ONNX Runtime",
        has_tensors: false,
        remedy: "give the provider the option arena_extend_strategy=kSameAsRequested, which takes each new block by itself",
    },
    Cache {
        paths: &["libtensorflow_framework"],
        name: "TensorFlow",
        has_tensors: false,
        remedy: "set TF_GPU_ALLOCATOR=cuda_malloc_async",
    },
];
const TORCH_REMEDY: &str = "set PYTORCH_NO_CUDA_MEMORY_CACHING=1";

/// Says of each framework whose blocks were not seen that its sites are those of its cache. `has_tensors` says whether any were.
pub(crate) fn about_caches(
    sites: &Sites,
    stacks: &CallTree,
    has_tensors: bool,
) -> impl Iterator<Item = Notice> {
    let frames = sites.of_kinds(Kind::is_part_of_gpu).flat_map(|site| stacks.frame_ids(site.stack));
    let modules: BTreeSet<_> = frames.filter_map(|frame| stacks.module_of(frame)).collect();
    let paths: Vec<_> = modules.into_iter().map(|module| text(&stacks.module(module).path)).collect();
    let has = move |part: &&str| paths.iter().any(|path| path.contains(part));
    let is_opaque = move |cache: &Cache| !(cache.has_tensors && has_tensors) && cache.paths.iter().any(&has);
    CACHES.into_iter().filter(is_opaque).map(|Cache { name, remedy, .. }| {
        Warning::FrameworkCache.notice(format!(
            "{name} keeps accelerator memory in a cache: a site is where the cache grew, not a tensor, and what is left at exit is no leak; to see inside, {remedy}"
        ))
    })
}

/// Whether the driver refused a cache of tensors. The cache then tries again, and its own failure has the kind `tensor`.
pub(crate) fn is_retried(failure: &Failure, stacks: &CallTree) -> bool {
    matches!(failure.kind, Kind::Device | Kind::Managed)
        && stacks.frames(failure.stack).any(|frame| {
            TORCH_CACHES.iter().any(|start| frame.module().starts_with(start))
                || frame.function.is_some_and(|name| name.starts_with("tsl::BFCAllocator::"))
        })
}

/// Suggests `--annotations kokkos`, if Kokkos has allocated and no site has a label.
pub(crate) fn about_kokkos(stacks: &CallTree, labels: &Labels) -> Option<Notice> {
    let mut functions =
        stacks.all_frames().flat_map(|id| stacks.frames_at(id)).filter_map(|frame| frame.function);
    let allocates =
        |name: &str| name.starts_with("Kokkos::") && name.contains("Space::") && name.contains("allocate");
    (labels.is_empty() && functions.any(allocates)).then(|| {
        let message = "this program uses Kokkos; `memline run --annotations kokkos` shows its regions, and the name of each View";
        Warning::UnusedAnnotations.notice(message)
    })
}
