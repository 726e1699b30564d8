//! The parts of a container image's reference.

fn last_segment(image: &str) -> &str {
    image.rsplit('/').next().unwrap_or_default()
}

/// `kured` for `ghcr.io/kubereboot/kured:1.15.1`.
pub fn name(image: &str) -> &str {
    last_segment(image).split([':', '@']).next().unwrap_or_default()
}

/// Whether it has a tag or a digest.
pub fn is_pinned(image: &str) -> bool {
    name(image) != last_segment(image)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn an_images_name_is_told_from_its_registry_tag_and_digest(
            registry in r"([a-z.]{1,8}(:5000)?/){0,2}",
            program in "[a-z-]{1,8}",
            version in r"(:v?1\.[0-9])?(@sha256:[0-9a-f]{8})?",
        ) {
            let image = format!("{registry}{program}{version}");
            prop_assert_eq!((name(&image), is_pinned(&image)), (program.as_str(), !version.is_empty()));
        }
    }
}
