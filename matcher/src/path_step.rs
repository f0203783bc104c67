//! The parts of a path glob, and where each leads in a path.

/// One part of a glob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PathStep {
    Byte(u8),
    /// Any bytes within one segment.
    Star,
    /// Any number of whole segments, each with the slash before it.
    Segments,
}

impl PathStep {
    /// The steps of a decoded glob, which starts with a slash.
    pub(crate) fn of_glob(glob: &str) -> Box<[Self]> {
        let mut steps = Vec::new();
        for segment in glob.split('/').skip(1) {
            if segment == "**" {
                Self::Segments.add_to(&mut steps);
                continue;
            }
            steps.push(Self::Byte(b'/'));
            for byte in segment.bytes() {
                match byte {
                    b'*' => Self::Star.add_to(&mut steps),
                    _ => steps.push(Self::Byte(byte)),
                }
            }
        }
        // A final `**` stands for at least one segment, which may be empty.
        if steps.last() == Some(&Self::Segments) {
            steps.extend([Self::Byte(b'/'), Self::Star]);
        }
        steps.into()
    }

    /// A wildcard that follows itself adds nothing.
    fn add_to(self, steps: &mut Vec<Self>) {
        if steps.last() != Some(&self) {
            steps.push(self);
        }
    }

    /// Where this step can lead from the positions `reached` in `path`. Both lists are ascending.
    pub(crate) fn take(self, reached: &[usize], path: &[u8]) -> Vec<usize> {
        let mut next = Vec::new();
        match self {
            Self::Byte(byte) => {
                for &position in reached {
                    if path.get(position) == Some(&byte) {
                        next.push(position + 1);
                    }
                }
            }
            Self::Star => {
                for &position in reached {
                    // An earlier position in the same segment has covered the rest of it.
                    if next.last().is_some_and(|&last| position <= last) {
                        continue;
                    }
                    let rest = path[position..].iter().take_while(|&&byte| byte != b'/');
                    next.extend(position..=position + rest.count());
                }
            }
            Self::Segments => {
                let is_slash = |position: &usize| path.get(*position) == Some(&b'/');
                if let Some(first) = reached.iter().copied().find(is_slash) {
                    next.extend((first..path.len()).filter(is_slash));
                }
            }
        }
        next
    }
}
