//! Takes figures in turns, and prints their medians.

const USUAL_ROUNDS: usize = 3;

/// Named contenders. Each ratio is the first one's figure over another's.
pub(crate) struct Table<'a, T> {
    contenders: &'a [(&'a str, T)],
    rounds: usize,
}

impl<'a, T> Table<'a, T> {
    /// Prints the title.
    pub(crate) fn new(title: &str, contenders: &'a [(&'a str, T)]) -> Self {
        println!("\n{title}");
        Self {
            contenders,
            rounds: USUAL_ROUNDS,
        }
    }

    /// A small difference needs more rounds to stand out from the noise.
    pub(crate) fn with_rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// Measures every contender, and prints a line for each.
    pub(crate) fn row(&self, unit: &str, measure: impl FnMut(&T) -> f64) {
        let medians = self.medians(measure);
        let (first_name, first_median) = medians[0];
        println!("{}", line(unit, first_name, first_median));
        for &(name, median) in &medians[1..] {
            let ratio = first_median / median;
            println!("{}   {first_name}: {ratio:.2}x", line("", name, median));
        }
    }

    /// Taking turns spreads a noisy moment over all the contenders.
    fn medians(&self, mut measure: impl FnMut(&T) -> f64) -> Vec<(&'a str, f64)> {
        let mut figures = vec![Vec::new(); self.contenders.len()];
        for _ in 0..self.rounds {
            for ((_, contender), taken) in self.contenders.iter().zip(&mut figures) {
                taken.push(measure(contender));
            }
        }
        let mut medians = Vec::new();
        for ((name, _), mut taken) in self.contenders.iter().zip(figures) {
            taken.sort_by(f64::total_cmp);
            medians.push((*name, taken[self.rounds / 2]));
        }
        medians
    }
}

fn line(unit: &str, name: &str, figure: f64) -> String {
    let decimals = match figure {
        ..1.0 => 3,
        ..100.0 => 2,
        _ => 0,
    };
    format!("  {unit:<22}{name:<15}{figure:>9.decimals$}")
}
