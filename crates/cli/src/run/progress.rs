//! What a run shows on stderr. The bar is drawn only on a terminal.

use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use slatemill_coordinator::Cause;
use slatemill_crds::CommonStatus;

pub struct Progress {
    name: String,
    bar: ProgressBar,
}

impl Progress {
    pub fn new(bars: &MultiProgress, name: String, has_end: bool) -> Self {
        let gauge = if has_end { "{bar:30.cyan/dim}" } else { "{spinner}" };
        let style =
            ProgressStyle::with_template(&format!("{{prefix:.bold}} {gauge} {{elapsed}} {{wide_msg}}"));
        let bar =
            bars.add(ProgressBar::new(1).with_prefix(name.clone()).with_finish(ProgressFinish::AndClear));
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { name, bar }
    }

    pub fn update(&self, status: &CommonStatus, tasks: Option<(u32, u32)>) {
        if let Some((done, total)) = tasks {
            self.bar.set_length(total.max(1).into());
            self.bar.set_position(done.into());
        }
        self.bar.set_message(format!("{} {}", status.progress, status.message));
    }

    pub fn notice(&self, Cause { reason, message }: &Cause) {
        self.say(&format!("{reason}: {message}"));
    }

    pub fn say(&self, text: &str) {
        self.bar.suspend(|| eprintln!("{}: {text}", self.name));
    }

    pub fn counters(&self, status: &CommonStatus) {
        let width = status.counters.keys().map(|name| name.chars().count()).max().unwrap_or_default();
        self.bar.suspend(|| {
            status.counters.iter().for_each(|(name, count)| eprintln!("  {name:width$}  {count}"))
        });
    }
}
