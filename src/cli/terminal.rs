//! Draws events on stderr: progress bars on a terminal, plain lines elsewhere.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::model::event::{Event, EventSink, StageId};
use crate::model::text::escape_control_characters;

/// The minimum time between two plain lines about one stage's progress.
const PLAIN_LINE_INTERVAL: Duration = Duration::from_secs(20);
const TICK_INTERVAL: Duration = Duration::from_millis(250);
const BAR_TEMPLATE: &str = "{prefix:>20} [{bar:28}] {percent:>3}% {elapsed:>4} {wide_msg}";

#[derive(Default)]
pub struct Terminal {
    bars: MultiProgress,
    stages: Mutex<HashMap<StageId, StageDisplay>>,
}

struct StageDisplay {
    bar: ProgressBar,
    /// When the last plain line was written; `None` if the bar is drawn.
    last_line_time: Option<Instant>,
}

impl Terminal {
    fn print_line(&self, text: &str) {
        // A closed stderr must not abort a build.
        self.bars
            .suspend(|| _ = writeln!(std::io::stderr(), "{}", escape_control_characters(text)));
    }

    fn start_stage(&self, name: &str, total: u64) -> StageDisplay {
        let style = ProgressStyle::with_template(BAR_TEMPLATE).expect("a valid template");
        let bar = self.bars.add(ProgressBar::new(total).with_style(style.progress_chars("=> ")));
        bar.set_prefix(name.to_owned());
        let is_plain = !std::io::stderr().is_terminal() || self.bars.is_hidden();
        if is_plain {
            self.print_line(&format!("{name} ..."));
        } else {
            bar.enable_steady_tick(TICK_INTERVAL);
        }
        StageDisplay { bar, last_line_time: is_plain.then(Instant::now) }
    }

    fn advance_stage(
        &self,
        StageDisplay { bar, last_line_time }: &mut StageDisplay,
        position: u64,
    ) {
        let total = bar.length().unwrap_or(0).max(position).max(1);
        bar.set_length(total);
        bar.set_position(position);
        if last_line_time.is_some_and(|time| time.elapsed() > PLAIN_LINE_INTERVAL) {
            *last_line_time = Some(Instant::now());
            let line = format!("{}: {}% {}", bar.prefix(), 100 * position / total, bar.message());
            self.print_line(line.trim_end());
        }
    }
}

impl EventSink for Terminal {
    fn handle_event(&self, event: Event) {
        let Ok(mut stages) = self.stages.lock() else { return };
        match event {
            Event::Status(text) => self.print_line(text),
            Event::StageStarted { id, name, total } => {
                stages.insert(id, self.start_stage(name, total));
            }
            Event::StageAdvanced { id, position } => {
                if let Some(stage) = stages.get_mut(&id) {
                    self.advance_stage(stage, position);
                }
            }
            Event::StageDescribed { id, message } => {
                if let Some(stage) = stages.get(&id) {
                    stage.bar.set_message(escape_control_characters(message));
                }
            }
            Event::StageFinished { id, duration } => {
                if let Some(StageDisplay { bar, .. }) = stages.remove(&id) {
                    bar.finish_and_clear();
                    self.print_line(&format!("{}: {:.1} s", bar.prefix(), duration.as_secs_f64()));
                }
            }
        }
    }
}
