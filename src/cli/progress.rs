//! The progress bar, which shows only if stderr is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::tools::repair::Progress;

const TEMPLATE: &str = "[{bar:20}] {msg} {decimal_bytes} of {decimal_total_bytes}, {eta} left";

/// Shows how many bytes a command has worked through.
pub struct BytesBar(ProgressBar);

impl BytesBar {
    pub fn new(doing: &'static str) -> Self {
        Self(new_bar(TEMPLATE, 0).with_message(doing))
    }
}

/// A bar that clears itself from the terminal when it is dropped.
pub fn new_bar(template: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(length)
        .with_style(style.progress_chars("#-"))
        .with_finish(ProgressFinish::AndClear)
}

impl Progress for BytesBar {
    fn expect(&self, bytes: u64) {
        self.0.inc_length(bytes);
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}
