//! The parts of a GPU kernel's name.

use crate::text::ANONYMOUS_NAMESPACES;

/// The name without its return type and arguments, which vary between tools.
pub fn short(name: &str) -> &str {
    split(name).0
}

/// The short name, and the arguments that follow it.
pub fn split(name: &str) -> (&str, &str) {
    let name = without_return_type(name.trim());
    let name = after_anonymous_namespace(name).unwrap_or(name);
    let mut rest = name;
    while let Some(bracket) = rest.find(['(', '<']) {
        let end = name.len() - rest.len() + bracket;
        match after_anonymous_namespace(&name[end..]) {
            Some(after) => rest = after,
            None if end > 0 => return name.split_at(end),
            None => break,
        }
    }
    (name, "")
}

fn without_return_type(name: &str) -> &str {
    let after_condition = || Some(name.strip_prefix("std::enable_if<")?.split_once(">::type ")?.1);
    name.strip_prefix("void ").or_else(after_condition).unwrap_or(name)
}

fn after_anonymous_namespace(name: &str) -> Option<&str> {
    ANONYMOUS_NAMESPACES.iter().find_map(|namespace| name.strip_prefix(namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_still_tells_kernels_apart() {
        for (name, expected) in [
            ("void (anonymous namespace)::x_kernel<float, 2>(float*)", "x_kernel"),
            ("void at::(anonymous namespace)::y_kernel(int)", "at::(anonymous namespace)::y_kernel"),
            ("void at::<unnamed>::y_kernel<(int)4>(int)", "at::<unnamed>::y_kernel"),
            ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P)", "internal::gemvx::kernel"),
            ("<lambda>", "<lambda>"),
        ] {
            assert_eq!((short(name), short(expected)), (expected, expected));
        }
    }
}
