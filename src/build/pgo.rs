//! Profile-guided builds: instrument, train in parallel, and recompile with the profile.
//!
//! GCC ties a profile to the paths under which it was recorded, so all three steps run in one fixed
//! staging directory, and the result is then copied to its cache entry. The instrumented tree is
//! cached for the next patch; a profile is never reused.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use git2::Oid;

use super::make::BuildDirectory;
use super::record::{BuildOutput, find_python};
use super::workspace::Relocation;
use super::{Builder, Inputs, Record, Role, prepare, workspace};
use crate::bail_with_code;
use crate::model::case_selection::CaseSelection;
use crate::model::event::{Stage, emit_status};
use crate::model::outcome::Outcome;
use crate::model::run::TrainingSummary;
use crate::model::version::Version;
use crate::store::build_cache::BuildCacheEntry;
use crate::store::key::compute_key;
use crate::suite::job::Job;
use crate::suite::runner::{Reply, Runner, RunnerEvent};
use crate::suite::schedule::SchedulingMode;
use crate::suite::{Settings, Target, modules};
use crate::sys::files;
use crate::sys::process::Task;
use regex::regex;

/// The timeout for a release build. It is multiplied by the slowdown of an instrumented or emulated
/// build.
const TRAINING_TIMEOUT: Duration = Duration::from_secs(900);
const INSTRUMENTATION_FLAG: &str = "$(PGO_PROF_GEN_FLAG)";
const STAMP_FILES: [&str; 3] = ["profile-clean-stamp", "profile-gen-stamp", "profile-run-stamp"];

/// `tree` is the tree of `inputs`, with its generated files up to date.
pub fn build_optimized(
    builder: &Builder,
    entry: &BuildCacheEntry,
    inputs: &Inputs,
    tree: Oid,
    version: Version,
) -> Result<BuildOutput> {
    let config_key = compute_key(&inputs.config);
    let _lock = builder.store.acquire_lock(&format!("workshop-{config_key}"))?;
    let staging_directory = builder.store.get_make_safe_path("workshop").join(config_key);
    files::remove_directory(&staging_directory)?;
    let mut directory = builder
        .create_build_directory(staging_directory.join(super::TREE_DIRECTORY), &entry.directory);
    // ccache must not rewrite paths, or the profile would not match the final compilation.
    directory.compiler_environment =
        directory.compiler_environment.without_variables(&["CCACHE_BASEDIR"]);
    let root = &directory.root.clone();

    let instrumented_inputs = Inputs { role: Role::Instrumented, ..inputs.clone() };
    let prepared = prepare::prepare_directory(builder, &directory, &instrumented_inputs, tree)?;
    let variables = [
        &*directory.format_cflags(INSTRUMENTATION_FLAG),
        &format!("LDFLAGS_NODIST={INSTRUMENTATION_FLAG}"),
    ];
    let output = directory.compile("instrument", &inputs.regenerations, "build_all", &variables)?;
    let target =
        builder.create_target(&entry.key, root, find_python(root)?, version, "training", &[]);
    let target = Target {
        metadata_directory: None,
        slowdown: 2.0 * target.slowdown,
        environment: directory
            .environment
            .clone()
            .with_variable("LLVM_PROFILE_FILE", root.join("code-%m.profclangr")),
        ..target
    };
    let training_modules = list_training_modules(&target)?;
    remove_profiles(root)?;
    let build_output = BuildOutput { prepared, output, training: None };
    cache_instrumented_build(builder, root, instrumented_inputs, version, &build_output)?;

    let training = run_training(builder, &directory, &target, &training_modules)?;
    // No object is compiled twice with the same profile, so ccache would only add overhead.
    directory.compiler_environment = directory.environment.clone();
    let output = compile_with_profile(&directory)?;
    let sources = builder.objects.compute_changes(None, tree)?;
    let destination = entry.directory.join(super::TREE_DIRECTORY);
    remove_profiles(root)?;
    workspace::copy_build(
        root,
        &destination,
        &Relocation::new(root, &destination)?,
        &sources,
        |path| !workspace::is_bytecode(path),
    )?;
    files::remove_directory(&staging_directory)?;
    Ok(BuildOutput { output, training: Some(training), ..build_output })
}

fn cache_instrumented_build(
    builder: &Builder,
    root: &Path,
    inputs: Inputs,
    version: Version,
    build_output: &BuildOutput,
) -> Result<()> {
    let entry = builder.store.open_build_entry(&compute_key(&inputs))?;
    if entry.load_record::<Record>().is_none() || !entry.is_intact() {
        entry.remove_files()?;
        let sources = builder.objects.compute_changes(None, build_output.prepared.tree)?;
        workspace::copy_build(
            root,
            &entry.directory.join(super::TREE_DIRECTORY),
            &Relocation::new(root, root)?,
            &sources,
            |_| true,
        )?;
        entry.mark_complete(&Record::new(
            inputs,
            version,
            root,
            build_output,
            SystemTime::now(),
        )?)?;
    }
    Ok(())
}

fn list_training_modules(target: &Target) -> Result<Vec<String>> {
    if !target.root.join("Lib/test/libregrtest/pgo.py").exists() {
        // Before 3.8.0b4, training ran the full test suite.
        let default_modules =
            include_str!("../../ci/training.txt").lines().filter(|line| !line.starts_with('#'));
        return Ok(default_modules
            .filter(|module| modules::has_module(target, module))
            .map(str::to_owned)
            .collect());
    }
    match modules::list_modules(target, &["--pgo"])? {
        Some(modules) => Ok(modules),
        None => bail_with_code!(
            BuildFailed,
            "PGO training cannot start: the interpreter cannot load regrtest. Try --profile debug to see why"
        ),
    }
}

fn list_profiles(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    workspace::list_files(root, root)
        .filter(|path| regex!(r"\.(gcda|profclangr|profraw)$").is_match(&path.to_string_lossy()))
}

fn remove_profiles(root: &Path) -> Result<()> {
    Ok(list_profiles(root).try_for_each(|path| fs::remove_file(root.join(path)))?)
}

fn run_training(
    builder: &Builder,
    directory: &BuildDirectory,
    target: &Target,
    training_modules: &[String],
) -> Result<TrainingSummary> {
    let stage = Stage::new("train", training_modules.len() as u64);
    let settings = Settings { cores: directory.cores, training: true, ..Settings::default() };
    let runner = Runner::new(builder.store, target, settings)?;
    let mut jobs: Vec<_> = training_modules
        .iter()
        .map(|module| Job::new(target, module, CaseSelection::All))
        .collect();
    runner.sort_longest_first(&mut jobs);
    let timeout = TRAINING_TIMEOUT.mul_f64(target.slowdown);
    let mut training = TrainingSummary::default();
    let mut timing_samples = Vec::new();
    let start_time = Instant::now();
    runner.run_jobs(jobs, SchedulingMode::Oversubscribed, |event| {
        match event {
            RunnerEvent::Idle => {}
            RunnerEvent::Failing { job, case, failure } => {
                training.failures.push(format!(
                    "{}: {}",
                    case.unwrap_or(job.module),
                    failure.format_summary()
                ));
            }
            RunnerEvent::Finished { job, report } => {
                stage.advance(1);
                stage.set_message(&job.module);
                training.module_count += 1;
                training.cases_passed +=
                    report.result.cases.values().filter(|case| **case == Outcome::Passed).count();
                if report.result.is_successful() {
                    timing_samples.push((job.module, report.timing));
                }
            }
        }
        if start_time.elapsed() > timeout {
            bail_with_code!(
                BuildFailed,
                "PGO training timed out after {} minutes:\n{}",
                timeout.as_secs() / 60,
                training.failures.join("\n")
            );
        }
        Ok(Reply::Continue(Vec::new()))
    })?;
    runner.record_durations(timing_samples.into_iter())?;
    drop(runner);

    let profile_paths: Vec<_> = list_profiles(&directory.root).collect();
    let covers_interpreter = directory.config.profdata.is_some()
        || profile_paths.iter().any(|path| path == "Python/ceval.gcda");
    if training.cases_passed == 0 || profile_paths.is_empty() || !covers_interpreter {
        let first_failures =
            training.failures.iter().take(5).fold(String::new(), |text, line| text + "\n  " + line);
        bail_with_code!(
            BuildFailed,
            "PGO training produced no profile ({} cases passed){first_failures}\nfull log: {}",
            training.cases_passed,
            directory.log.display()
        );
    }
    if let Some(profdata) = &directory.config.profdata {
        let merge_task = Task::new(profdata, &directory.environment)
            .args(["merge", "-output=code.profclangd"])
            .args(&profile_paths);
        directory.run("llvm-profdata", merge_task, |_| {})?;
    }
    Ok(TrainingSummary { profile_file_count: profile_paths.len(), ..training })
}

fn compile_with_profile(directory: &BuildDirectory) -> Result<String> {
    let stage = Stage::new("optimise", super::make::TYPICAL_COMPILATION_COUNT);
    // Before 3.9 there is only `clean`, which does not delete profiles.
    let has_retain_target =
        fs::read_to_string(directory.root.join("Makefile"))?.contains("\nclean-retain-profile:");
    directory.make(&stage, [if has_retain_target { "clean-retain-profile" } else { "clean" }])?;
    for stamp in STAMP_FILES {
        _ = fs::remove_file(directory.root.join(stamp));
    }
    // This tells the Makefile that training is over.
    fs::write(directory.root.join("profile-run-stamp"), "")?;
    let output = directory.make(&stage, [&directory.format_cflags(""), "all"])?;

    let is_profile_used = regex!(r"(?m)-fprofile-(instr-)?use.*Python/ceval\.c").is_match(&output);
    if !is_profile_used
        || regex!(r"ceval\.gcda.? profile count data file not found").is_match(&output)
    {
        bail_with_code!(
            BuildFailed,
            "the interpreter was not compiled with its profile\nfull log: {}",
            directory.log.display()
        );
    }
    let unprofiled_count = output.matches("profile count data file not found").count();
    if unprofiled_count > 0 {
        emit_status(format!(
            "training never ran the code of {unprofiled_count} C files; they are compiled without a profile"
        ));
    }
    Ok(output)
}
