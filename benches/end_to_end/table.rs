//! Takes figures in turns, and prints their medians.

const ROUNDS: usize = 3;

/// Named contenders. Each ratio is the first one's figure over another's.
pub(crate) struct Table<'a, T>(&'a [(&'a str, T)]);

impl<'a, T> Table<'a, T> {
    pub(crate) fn new(title: &str, contenders: &'a [(&'a str, T)]) -> Self {
        println!("\n{title}");
        Self(contenders)
    }

    /// Turns spread a noisy moment over all the contenders.
    pub(crate) fn row(&self, unit: &str, mut measure: impl FnMut(&T) -> f64) {
        let mut figures = vec![Vec::new(); self.0.len()];
        for _ in 0..ROUNDS {
            self.0
                .iter()
                .zip(&mut figures)
                .for_each(|((_, contender), taken)| taken.push(measure(contender)));
        }
        figures
            .iter_mut()
            .for_each(|taken| taken.sort_by(f64::total_cmp));
        let (first, ours) = (self.0[0].0, figures[0][ROUNDS / 2]);
        for ((name, _), taken) in self.0.iter().zip(&figures) {
            let median = taken[ROUNDS / 2];
            let ratio = if *name == first {
                String::new()
            } else {
                format!("   {first}: {:.2}x", ours / median)
            };
            let (unit, decimals) = (
                if *name == first { unit } else { "" },
                if median < 100.0 { 2 } else { 0 },
            );
            println!("  {unit:<22}{name:<15}{median:>9.decimals$}{ratio}");
        }
    }
}
