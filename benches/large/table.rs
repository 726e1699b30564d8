//! The results, as a Markdown table that is printed as it grows.

pub enum Target {
    AtMost(f64),
    None,
}

#[derive(Default)]
pub struct Table {
    begun: bool,
    pub missed: usize,
}

impl Table {
    /// Our figure beside a peer's, judged by their ratio.
    pub fn beside(&mut self, what: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), target: Target) {
        let ratio = ours / theirs;
        let verdict = self.judge(ratio, &target);
        self.row([
            what,
            &figure(ours, unit),
            &format!("{peer}: {}", figure(theirs, unit)),
            &figure(ratio, ""),
            &verdict,
        ]);
    }

    pub fn alone(&mut self, what: &str, unit: &str, ours: f64, target: Target) {
        let verdict = self.judge(ours, &target);
        self.row([what, &figure(ours, unit), "", "", &verdict]);
    }

    fn judge(&mut self, value: f64, target: &Target) -> String {
        let Target::AtMost(limit) = *target else { return String::new() };
        let met = value <= limit;
        self.missed += usize::from(!met);
        format!("at most {}: {}", figure(limit, ""), if met { "met" } else { "MISSED" })
    }

    fn row(&mut self, cells: [&str; 5]) {
        if !std::mem::replace(&mut self.begun, true) {
            println!("| Measure | upkeel | Beside | Ratio | Target |\n|---|---|---|---|---|");
        }
        println!("| {} |", cells.join(" | "));
    }
}

/// To three significant digits.
fn figure(value: f64, unit: &str) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|least| value < **least).count();
    let decimals = if value.fract() == 0.0 { 0 } else { decimals };
    format!("{value:.decimals$} {unit}").trim_end().to_owned()
}
