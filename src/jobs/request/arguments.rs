//! Renders a pinned request as command-line arguments: for reproduce lines, for bisect hints, and
//! for the `arguments` key of a saved run, which `cpatch test --failed` parses.

use super::{
    BuildRequest, CaseRequest, CheckRequest, CompileRequest, KnownListRequest, TestRequest,
};

/// A subcommand, and the request that supplies its arguments.
#[derive(Clone, Copy)]
pub enum Invocation<'a> {
    Test(&'a TestRequest),
    /// A search of the request's patch stack for the cause of a regression.
    Bisect(&'a TestRequest),
    Check(&'a CheckRequest),
}

impl Invocation<'_> {
    /// Returns the options that affect the result of a test. Options that only select tests are
    /// omitted, so that the caller can append its own selection.
    pub fn render_arguments(self) -> Vec<String> {
        let mut arguments = ArgumentList::default();
        match self {
            Self::Test(TestRequest { build, suite }) => {
                arguments.add_build(build);
                arguments.add_resources(&suite.cases);
                arguments.add_flag("--refleak", suite.refleak);
                arguments.add_option("--timeout", suite.timeout_seconds);
                arguments.add_known_lists(&suite.known);
            }
            Self::Bisect(TestRequest { build, suite }) => {
                arguments.add_build(build);
                arguments.add_resources(&suite.cases);
            }
            Self::Check(request) => {
                arguments.0.push(request.checkout.to_string_lossy().into_owned());
                arguments.add_joined_option("--base", request.base.as_deref());
                arguments.add_joined_option("--commit", request.commit.as_deref());
                arguments.add_compile(&request.compile);
                arguments.add_flag("--offline", request.offline);
                arguments.add_option("--skip", &request.skipped_checks);
                arguments.add_known_lists(&request.known);
            }
        }
        arguments.0
    }

    /// Returns `cpatch`, the subcommand and its arguments.
    pub fn render_command(self) -> Vec<String> {
        let subcommand = match self {
            Self::Test(_) => "test",
            Self::Bisect(_) => "bisect",
            Self::Check(_) => "check",
        };
        [vec!["cpatch".to_owned(), subcommand.to_owned()], self.render_arguments()].concat()
    }
}

#[derive(Default)]
struct ArgumentList(Vec<String>);

impl ArgumentList {
    fn add_flag(&mut self, name: &str, is_set: bool) {
        if is_set {
            self.0.push(name.to_owned());
        }
    }

    /// Adds `name value` for each of `values`.
    fn add_option(&mut self, name: &str, values: impl IntoIterator<Item: ToString>) {
        for value in values {
            self.0.extend([name.to_owned(), value.to_string()]);
        }
    }

    /// Adds `name=value`, which parses even if `value` starts with a hyphen.
    fn add_joined_option(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.0.push(format!("{name}={value}"));
        }
    }

    fn add_build(&mut self, build: &BuildRequest) {
        self.add_option("--rev", [&build.rev]);
        self.add_option("--repo", &build.origin.repo);
        self.add_option("--patch", &build.patches);
        self.add_option("--fuzz", Some(build.fuzz).filter(|&fuzz| fuzz > 0));
        self.add_compile(&build.compile);
        self.add_flag("--no-patches", build.patches.is_empty());
        self.add_flag("--offline", build.origin.offline);
    }

    fn add_compile(&mut self, compile: &CompileRequest) {
        self.add_option("--profile", [compile.profile.as_str()]);
        self.add_option("--arch", compile.arch.map(|arch| arch.as_str()));
        self.add_option("--cc", &compile.cc);
        self.add_option("--configure-arg", &compile.configure_args);
    }

    fn add_resources(&mut self, cases: &CaseRequest) {
        if !cases.resources.is_empty() {
            self.add_joined_option("--use", Some(&cases.resources.join(",")));
        }
    }

    fn add_known_lists(&mut self, known: &KnownListRequest) {
        self.add_option("--known", known.lists.iter().map(|list| list.display()));
    }
}
