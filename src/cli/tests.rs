//! Tests the conversion of arguments to requests, and of requests back to arguments.

use std::path::Path;

use clap::{CommandFactory, Parser};
use serde_json::to_value;

use super::{Cli, Command};
use crate::config::project::Project;
use crate::jobs::request::arguments::Invocation;
use crate::jobs::request::{BisectTarget, CheckRequest, TestRequest};
use crate::jobs::test::Rerun;
use crate::model::target::Profile;

const TEST_COMMAND: &str = "cpatch test --rev abc --repo /repo --patch /a.diff --patch /b.diff \
    --profile debug --arch aarch64 --cc clang --configure-arg --with-lto --offline \
    --use=-network,cpu --refleak --timeout 9 --known /known.toml";

fn parse_command(line: &str) -> Command {
    Cli::try_parse_from(line.split(' ')).unwrap().command
}

fn render_line(invocation: Invocation) -> String {
    invocation.render_command().join(" ")
}

fn parse_test_request(line: &str, project: &Project) -> TestRequest {
    let Command::Test(command) = parse_command(line) else { panic!("not `test`: {line}") };
    command.into_request(project).unwrap()
}

fn parse_check_request(line: &str) -> CheckRequest {
    let Command::Check(command) = parse_command(line) else { panic!("not `check`: {line}") };
    command.to_request(&Project::default(), Path::new("/cpython"))
}

#[test]
fn argument_definitions_are_consistent() {
    Cli::command().debug_assert();
}

#[test]
fn test_command_round_trips_through_json_and_the_parser() {
    let request = parse_test_request(TEST_COMMAND, &Project::default());
    let request: TestRequest = serde_json::from_value(to_value(request).unwrap()).unwrap();
    assert_eq!(render_line(Invocation::Test(&request)), TEST_COMMAND);
}

#[test]
fn rendering_omits_options_that_only_select_or_schedule_tests() {
    let line = "cpatch test --rev abc --no-patches -j 2 --fresh --shard 1/2 -m a -i b test_os";
    let request = parse_test_request(line, &Project::default());
    let expected = "cpatch test --rev abc --profile optimized --no-patches";
    assert_eq!(render_line(Invocation::Test(&request)), expected);
}

#[test]
fn project_defaults_are_rendered_and_not_duplicated_by_a_round_trip() {
    let project = Project {
        revisions: vec!["abc".to_owned()],
        patches: Some(vec!["/a.diff".to_owned()]),
        profile: Some(Profile::Release),
        configure_args: vec!["A=1".to_owned()],
        known: vec!["/project.toml".into()],
        ..Project::default()
    };
    let request = parse_test_request("cpatch test", &project);
    let line = render_line(Invocation::Test(&request));
    assert_eq!(line, "cpatch test --rev abc --patch /a.diff --profile release --configure-arg A=1");
    assert_eq!(to_value(parse_test_request(&line, &project)).unwrap(), to_value(request).unwrap());
}

#[test]
fn rerun_inherits_the_saved_options_that_it_does_not_override() {
    let saved_request = parse_test_request(TEST_COMMAND, &Project::default());
    let saved_arguments = Invocation::Test(&saved_request).render_arguments();
    let Command::Test(mut command) = parse_command("cpatch test --failed --cc gcc") else {
        panic!("not `test`")
    };
    command.apply_rerun(Rerun { modules: vec!["test_os".to_owned()], saved_arguments }).unwrap();
    let request = command.into_request(&Project::default()).unwrap();
    assert_eq!(request.suite.modules, ["test_os"]);
    assert_eq!(render_line(Invocation::Test(&request)), TEST_COMMAND.replace("clang", "gcc"));
}

#[test]
fn bisect_hint_keeps_the_build_options_and_the_resources() {
    let request = parse_test_request(TEST_COMMAND, &Project::default());
    let line = render_line(Invocation::Bisect(&request)) + " --test test_os";
    let Command::Bisect(command) = parse_command(&line) else { panic!("not `bisect`: {line}") };
    let bisect_request = command.into_request(&Project::default()).unwrap();
    assert_eq!(bisect_request.cases.resources, ["-network", "cpu"]);
    let BisectTarget::Stack(build) = bisect_request.target else { panic!("not a stack: {line}") };
    assert_eq!(to_value(build).unwrap(), to_value(request.build).unwrap());
}

#[test]
fn check_command_round_trips_with_known_offline_and_skip() {
    let line = "cpatch check /cpython --base=main --commit=HEAD --profile debug --cc clang \
        --offline --skip news --skip ruff --known /known.toml";
    assert_eq!(render_line(Invocation::Check(&parse_check_request(line))), line);
}
