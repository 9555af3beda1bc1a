//! Progress events. Every layer emits them, and only the sink that `cli` installs draws them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StageId(u64);

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A line for the user. It may quote a test's output, so a sink must escape it.
    Status(&'a str),
    /// `total` is the number of steps, and may be an estimate.
    StageStarted {
        id: StageId,
        name: &'a str,
        total: u64,
    },
    StageAdvanced {
        id: StageId,
        position: u64,
    },
    /// Describes the stage's current step.
    StageDescribed {
        id: StageId,
        message: &'a str,
    },
    StageFinished {
        id: StageId,
        duration: Duration,
    },
}

pub trait EventSink: Send + Sync {
    fn handle_event(&self, event: Event);
}

static SINK: OnceLock<Box<dyn EventSink>> = OnceLock::new();
static FINISHED_STAGES: Mutex<Vec<(String, Instant, Duration)>> = Mutex::new(Vec::new());

/// Sets the sink for the rest of the process. Events are discarded until then.
pub fn install_sink(sink: impl EventSink + 'static) {
    SINK.get_or_init(|| Box::new(sink));
}

fn emit_event(event: Event) {
    if let Some(sink) = SINK.get() {
        sink.handle_event(event);
    }
}

pub fn emit_status(text: impl AsRef<str>) {
    emit_event(Event::Status(text.as_ref()));
}

/// A finished stage. `start` is in seconds since the first stage of the run started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageSpan {
    pub name: String,
    pub start: f64,
    pub seconds: f64,
}

/// Returns the stages that have finished since the last call.
pub fn take_timeline() -> Vec<StageSpan> {
    let stages = FINISHED_STAGES.lock().map(|mut stages| std::mem::take(&mut *stages));
    let stages = stages.unwrap_or_default();
    let Some(origin) = stages.iter().map(|(_, start, _)| *start).min() else { return Vec::new() };
    let create_span = |(name, start, duration): (_, Instant, Duration)| StageSpan {
        name,
        start: (start - origin).as_secs_f64(),
        seconds: duration.as_secs_f64(),
    };
    stages.into_iter().map(create_span).collect()
}

/// One phase of a command, such as `configure`. It finishes when it is dropped.
pub struct Stage {
    id: StageId,
    name: String,
    start: Instant,
    position: AtomicU64,
}

impl Stage {
    /// `total` is the number of steps, and may be an estimate.
    pub fn new(name: impl Into<String>, total: u64) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = StageId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let name = name.into();
        emit_event(Event::StageStarted { id, name: &name, total });
        Self { id, name, start: Instant::now(), position: AtomicU64::new(0) }
    }

    pub fn advance(&self, step_count: u64) {
        self.set_position(self.position.load(Ordering::Relaxed) + step_count);
    }

    pub fn set_position(&self, position: u64) {
        self.position.store(position, Ordering::Relaxed);
        emit_event(Event::StageAdvanced { id: self.id, position });
    }

    pub fn set_message(&self, message: &str) {
        emit_event(Event::StageDescribed { id: self.id, message });
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let duration = self.start.elapsed();
        emit_event(Event::StageFinished { id: self.id, duration });
        if let Ok(mut stages) = FINISHED_STAGES.lock() {
            stages.push((std::mem::take(&mut self.name), self.start, duration));
        }
    }
}
