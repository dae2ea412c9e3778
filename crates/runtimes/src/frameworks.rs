//! PyTorch's libraries and operators, as they show in native stacks.

/// How the names of PyTorch's libraries start. C++ programs keep them anywhere.
const TORCH_MODULES: [&str; 2] = ["libtorch", "libc10"];

/// Whether the file called `name` is one of PyTorch's libraries.
pub fn is_torch(name: &str) -> bool {
    TORCH_MODULES.iter().any(|start| name.starts_with(start))
}

/// An operator of PyTorch's, or a step of its backward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operator<'a> {
    namespace: &'static str,
    name: &'a str,
}

impl<'a> Operator<'a> {
    /// The operator that the demangled `function` dispatches, if it is such a function.
    pub fn of(function: &'a str) -> Option<Self> {
        if let Some(step) = function.strip_prefix("torch::autograd::generated::") {
            return step.split_once("::apply(").map(|(name, _)| Self { namespace: "", name });
        }
        let (overload, method) = function.strip_prefix("at::_ops::")?.split_once("::")?;
        // An overload's name follows an underscore, and most begin with a capital: `add_.Tensor` is `add__Tensor`.
        let is_suffix =
            |&(at, _): &(usize, &str)| at != 0 && overload[at + 1..].starts_with(char::is_uppercase);
        let name = overload.match_indices('_').find(is_suffix).map_or(overload, |(at, _)| &overload[..at]);
        let name = name.strip_suffix("_memory_format").unwrap_or(name);
        (method.starts_with("call") || method.starts_with("redispatch"))
            .then_some(Self { namespace: "aten::", name })
    }
}

impl core::fmt::Display for Operator<'_> {
    fn fmt(&self, out: &mut core::fmt::Formatter) -> core::fmt::Result {
        write!(out, "{}{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn operators_have_the_names_that_pytorchs_profiler_gives_them() {
        for (function, name) in [
            ("at::_ops::linear::call(at::Tensor const&)", Some("aten::linear")),
            ("at::_ops::add__Tensor::redispatch(c10::DispatchKeySet)", Some("aten::add_")),
            ("at::_ops::_softmax::call(long)", Some("aten::_softmax")),
            ("at::_ops::empty_memory_format::call(long)", Some("aten::empty")),
            ("torch::autograd::generated::AddmmBackward0::apply(std::vector<int>&&)", Some("AddmmBackward0")),
            ("torch::autograd::generated::details::mm_mat1_backward(int)", None),
            ("at::native::empty_cpu(long)", None),
        ] {
            assert_eq!(Operator::of(function).map(|operator| operator.to_string()).as_deref(), name);
        }
    }
}
