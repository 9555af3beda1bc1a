//! `cpatch bisect`.

use anyhow::Result;
use clap::{ArgGroup, Args};
use serde_json::json;

use super::Output;
use super::options::{BuildOptions, CaseOptions};
use crate::config::project::Project;
use crate::jobs::context::Context;
use crate::jobs::culprit_search::{CulpritReport, find_culprit};
use crate::jobs::request::{BisectRequest, BisectTarget, CommitRangeRequest};
use crate::model::error::Exit;
use crate::model::target::Profile;
use crate::model::text::{escape_control_characters, format_truncated_list};

const MAX_PRINTED_CHANGES: usize = 5;

#[derive(Args)]
#[command(group(ArgGroup::new("predicate").required(true).args(["modules", "shell_command"])))]
pub struct BisectCommand {
    #[command(flatten)]
    build: BuildOptions,
    /// Search commits: one that has the old result
    #[arg(long, requires = "bad", conflicts_with = "rev", value_name = "REV")]
    good: Option<String>,
    /// A later commit that has the new result
    #[arg(long, requires = "good", value_name = "REV")]
    bad: Option<String>,
    /// The test module whose result changes; repeatable
    #[arg(long = "test", value_name = "TEST")]
    modules: Vec<String>,
    #[command(flatten)]
    cases: CaseOptions,
    /// A shell command to run instead: 0 is good, 125 is "cannot tell", anything else is bad.
    /// `python` and $CPATCH_PYTHON are the build under test
    #[arg(long = "run", value_name = "CMD", conflicts_with_all = ["match_patterns", "resources"])]
    shell_command: Option<String>,
}

impl BisectCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let request = self.into_request(&context.project)?;
        print_report(&find_culprit(&context, &request)?, output)
    }

    pub(super) fn into_request(self, project: &Project) -> Result<BisectRequest> {
        let target = match self.good.zip(self.bad) {
            Some((good, bad)) => BisectTarget::Commits(CommitRangeRequest {
                good,
                bad,
                origin: self.build.source.origin.to_origin(project),
                fuzz: self.build.stack.get_fuzz(project),
                // The project's default patches do not apply to a search of commits.
                patches: self.build.stack.patches,
                compile: self.build.compile.to_request(project, Profile::Debug),
            }),
            None => BisectTarget::Stack(self.build.to_request(project, Profile::Debug)?),
        };
        let cases = self.cases.into_request(Vec::new());
        Ok(BisectRequest { target, modules: self.modules, cases, command: self.shell_command })
    }
}

fn print_report(report: &CulpritReport, output: Output) -> Result<Exit> {
    let CulpritReport { culprit, labels, ids } = report;
    let get_id = |&index: &usize| ids[index].as_str();
    let candidates = &ids[culprit.candidates.clone()];
    let untestable = Vec::from_iter(culprit.untestable.iter().map(get_id));
    let culprits = Vec::from_iter(culprit.causes.patches.iter().map(get_id));
    let prerequisites = Vec::from_iter(culprit.causes.prerequisites.iter().map(get_id));
    let mut changes = Vec::new();
    for ((module, case), before, after) in &culprit.symptom.items {
        let test = case.as_ref().unwrap_or(module);
        let [before, after] =
            [before, after].map(|state| state.as_deref().unwrap_or("does not exist"));
        changes.push(format!("{test}: before, it {before}; after, it {after}"));
    }

    let mut lines = Vec::from_iter(changes.iter().take(MAX_PRINTED_CHANGES).cloned());
    let run_count = culprit.symptom.run_count;
    if run_count > 1 {
        lines.push(format!("it is intermittent, so each point was run up to {run_count} times"));
    }
    if !untestable.is_empty() {
        lines.push(format!("could not be tested: {}", format_truncated_list(&untestable)));
    }
    if !prerequisites.is_empty() {
        let names = prerequisites.join(", ");
        lines.push(format!("needed to apply or build, so not tested separately: {names}"));
    }
    lines.push(match &labels[culprit.candidates.clone()] {
        [label] if culprits.len() > 1 => format!(
            "culprit: {label}, only together with {}",
            culprits[..culprits.len() - 1].join(" and ")
        ),
        [label] => format!("culprit: {label}"),
        labels => format!(
            "the culprit is one of these, which cannot be told apart:\n  {}",
            labels.join("\n  ")
        ),
    });
    let is_unique = candidates.len() == 1;
    let document = json!({
        "culprit": candidates.first().filter(|_| is_unique),
        "culprits": culprits,
        "prerequisites": prerequisites,
        "candidates": candidates,
        "untestable": untestable,
        "changes": changes,
    });
    output.print_result(&document, escape_control_characters(&lines.join("\n")) + "\n")?;
    Ok(if is_unique { Exit::Success } else { Exit::NoVerdict })
}
