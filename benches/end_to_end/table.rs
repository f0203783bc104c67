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

    /// Measures every contender, and prints a line for each. After the ratio of the medians come the
    /// lowest and the highest ratio in any one round.
    pub(crate) fn row(&self, unit: &str, measure: impl FnMut(&T) -> f64) {
        let figures = self.take_turns(measure);
        let (first_name, _) = self.contenders[0];
        let firsts = &figures[0];
        println!("{}", line(unit, first_name, median(firsts)));
        for ((name, _), own) in self.contenders.iter().zip(&figures).skip(1) {
            let ratio = median(firsts) / median(own);
            let ratios = firsts.iter().zip(own).map(|(first, own)| first / own);
            let lowest = ratios.clone().fold(f64::INFINITY, f64::min);
            let highest = ratios.fold(0.0, f64::max);
            let start = line("", name, median(own));
            println!("{start}   {first_name}: {ratio:.2}x ({lowest:.2} to {highest:.2})");
        }
    }

    /// Taking turns spreads a noisy moment over all the contenders.
    fn take_turns(&self, mut measure: impl FnMut(&T) -> f64) -> Vec<Vec<f64>> {
        let mut figures = vec![Vec::new(); self.contenders.len()];
        for _ in 0..self.rounds {
            for ((_, contender), taken) in self.contenders.iter().zip(&mut figures) {
                taken.push(measure(contender));
            }
        }
        figures
    }
}

pub(crate) fn median(figures: &[f64]) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

fn line(unit: &str, name: &str, figure: f64) -> String {
    let decimals = match figure {
        ..1.0 => 3,
        ..100.0 => 2,
        _ => 0,
    };
    format!("  {unit:<22}{name:<15}{figure:>9.decimals$}")
}
