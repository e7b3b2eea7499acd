//! What users type.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::store::Segment;
use crate::time::Timestamp;

/// Turns a change feed into read-model rows, exactly once.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 done; 1 records failed, or drift found; 2 bad usage, views or input."
)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub(super) struct Options {
    /// The SQL views [default: views.sql]
    #[arg(long, global = true, env = "ROWFOLD_VIEWS", value_name = "FILE")]
    pub views: Option<std::ffi::OsString>,
    /// Where rows go: memory:, sqlite:PATH, dynamodb://TABLE or postgres://... [default: sqlite:rowfold.db, or a stack's own]
    #[arg(long, global = true, env = "ROWFOLD_STORE", hide_env_values = true, value_name = "URL")]
    pub store: Option<String>,
    /// The journal, which has the events that folds read
    #[arg(long, global = true, env = "ROWFOLD_EVENTS", hide_env_values = true, value_name = "URL")]
    pub events: Option<String>,
    /// The real name of a table that views read
    #[arg(long, global = true, env = "ROWFOLD_SOURCES", value_name = "NAME=TABLE")]
    pub source: Vec<String>,
    /// What to do with a record that always fails: halt or park [default: halt]
    #[arg(long, global = true, env = "ROWFOLD_ON_POISON", value_name = "POLICY")]
    pub on_poison: Option<String>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Send nothing to queues or buses; the messages stay in the store
    #[arg(long, global = true)]
    pub no_publish: bool,
    /// Answer yes to any confirmation
    #[arg(long, short, global = true)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run the views over sample data whenever they are saved, and serve a page that shows them
    Dev(Dev),
    /// Run the test files beside the SQL
    Test {
        /// Files or folders [default: the *.test files beside the views file, and under tests/ there]
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Write the rows that the views have into the files, as the expected ones
        #[arg(long)]
        update: bool,
    },
    /// Print a typed reader for the views
    Types(Types),
    /// List the items behind a row, or say what became of an item
    Why(Why),
    /// Show a view's stages, its keys, what it stores, and what a change costs
    Explain {
        /// [default: every view]
        name: Option<String>,
    },
    /// Serve a read-only page that shows a store's views
    Ui(Page),
    /// Apply a feed from files
    Replay(Replay),
    /// Print a projection's rows, by its ORDER BY or else by key
    Rows(Rows),
    /// Create the store and register the projections
    Init {
        /// Only write a small views.sql and feed.jsonl into this folder
        #[arg(long)]
        example: bool,
        /// Only write a fuller views.sql, with a join and line items, and its items and tests
        #[arg(long, conflicts_with = "example")]
        starter: bool,
    },
    /// Check the definitions against the store, and show how to read the rows
    Check {
        /// Also inspect this deployed Lambda function's stream mappings
        #[arg(long, value_name = "NAME")]
        function: Option<String>,
    },
    /// Create or update the AWS stack that runs the projections in Lambda
    Deploy(Deploy),
    /// Make the function's zip and print what its stack needs, for other deployment tools. It calls no service
    Package(Package),
    /// Remove a stack that deploy has made. Its rows stay
    Destroy {
        #[arg(value_parser = stack_name)]
        stack: String,
        /// Delete the store's two tables as well
        #[arg(long)]
        delete_rows: bool,
    },
    /// Show whether each projection can be trusted
    Status,
    /// Apply a table's stream or a Postgres journal as it flows, with no Lambda
    Follow(Follow),
    /// List the input that is halted, parked, rejected or late
    Parked {
        #[command(subcommand)]
        action: Option<Parked>,
    },
    /// Apply halted and parked input again, after a fix
    Redrive {
        /// Only this projection's
        name: Option<String>,
    },
    /// List, retry, discard or run the effects that wait to be delivered
    Jobs {
        #[command(subcommand)]
        action: Option<Jobs>,
    },
    /// Fill projections from what their tables or journal already hold
    Backfill(Backfill),
    /// Compare rows with their source, and change none
    Verify(Verify),
    /// Mend what verify finds
    Repair {
        #[command(flatten)]
        verify: Verify,
        /// Only list what would be mended, as verify does. Only then does --settle apply
        #[arg(long)]
        dry_run: bool,
    },
    /// Refold in place after a fold's code has changed
    Rebuild {
        name: String,
        /// Only the rows that this stream feeds
        #[arg(long, value_name = "ID")]
        stream: Option<String>,
    },
    /// Show a view's watermark, or advance it and remove what has expired
    Watermark {
        name: String,
        /// RFC 3339, or a date
        #[arg(value_name = "TIME", value_parser = crate::time::parse)]
        to: Option<Timestamp>,
    },
    /// Rewind a projection's cursor in a Postgres journal, and feed it again
    Rerun {
        name: String,
        /// The position of the first event to feed [default: the start]
        #[arg(long, value_name = "POSITION")]
        from: Option<i64>,
        /// Events to a batch
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        batch_size: u32,
    },
    /// Let a Postgres journal go on after a restore into another cluster
    AcceptRestore,
    /// Erase a deleted item from the store, or what a stream's events say from the journal and the rows
    Forget {
        /// As <kind>#<id>
        #[arg(required_unless_present = "item", conflicts_with_all = ["item", "table"])]
        stream: Option<String>,
        /// The key of a deleted item, in plain JSON or in DynamoDB's; repeat it for more
        #[arg(long, value_name = "KEY_JSON")]
        item: Vec<String>,
        /// The items' table, if the views read several
        #[arg(long, value_name = "NAME")]
        table: Option<String>,
    },
    /// Remove the ledger entries of items that were deleted long ago, and other old state
    Vacuum(Vacuum),
    /// Remove a projection, with its rows and ledger slots
    Drop { name: String },
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct Dev {
    /// Feeds, plain items, Scan output, or an export's folder [default: a sample of the live tables, then their changes]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Take all of the files as coming from this table
    #[arg(long, value_name = "NAME", requires = "paths")]
    pub table: Option<String>,
    /// A key attribute of a table that has no PRIMARY KEY in the SQL; repeat it for the sort key
    #[arg(long, value_name = "TABLE=ATTRIBUTE", value_parser = assignment, requires = "paths")]
    pub key: Vec<(String, String)>,
    /// How many items to take from each live table
    #[arg(long, value_name = "N", default_value_t = 1000, conflicts_with = "paths", value_parser = clap::value_parser!(u32).range(1..=50_000))]
    pub sample: u32,
    #[command(flatten)]
    pub page: Page,
}

#[derive(Args)]
pub(super) struct Page {
    /// The port on 127.0.0.1, or 0 for any that is free
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub port: u16,
}

#[derive(Args)]
pub(super) struct Types {
    #[arg(long, value_enum, ignore_case = true)]
    pub lang: Language,
    /// Write it to this file
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Only fail if this file is not what would be written
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    pub check: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Language {
    #[value(alias = "ts")]
    Typescript,
    #[value(alias = "py")]
    Python,
}

#[derive(Args)]
pub(super) struct Why {
    pub name: String,
    /// The row; repeat it for each part of its key
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub key: Vec<String>,
    /// An item or just its key, in plain JSON or in DynamoDB's
    #[arg(long, value_name = "JSON", conflicts_with = "key")]
    pub item: Option<String>,
    /// The item's table, if its key does not tell
    #[arg(long, value_name = "NAME", requires = "item")]
    pub table: Option<String>,
    /// Run the views over this file as `dev` does, and leave the store alone; repeat it for more
    #[arg(long, value_name = "PATH")]
    pub data: Vec<PathBuf>,
    /// List at most this many of the row's inputs
    #[arg(long, value_name = "N", default_value_t = 100, conflicts_with = "item")]
    pub limit: usize,
}

#[derive(Args)]
pub(super) struct Replay {
    /// Files or folders, plain or gzipped, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Records to a batch
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub batch_size: u32,
    /// Take every record as coming from this table
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// The time that `now()` is moved to, as RFC 3339 or a date [default: the present]
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    pub now: Option<crate::time::Timestamp>,
}

#[derive(Args)]
pub(super) struct Deploy {
    /// The name of the stack and of its function, and by default of the store
    #[arg(value_parser = stack_name)]
    pub stack: String,
    /// Only show what would change, and what the backfill would cost
    #[arg(long)]
    pub plan: bool,
    /// A setting of the stack, such as BatchSize=500
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// An existing bucket for the function's zip [default: rowfold-code-ACCOUNT-REGION, created]
    #[arg(long, value_name = "NAME")]
    pub bucket: Option<String>,
    #[command(flatten)]
    pub function: FunctionCode,
    /// Run the function in these subnets of a VPC, as a Postgres store may need. An empty list takes it out
    #[arg(long, value_name = "ID,...")]
    pub subnets: Option<String>,
    /// The function's security groups in that VPC
    #[arg(long, value_name = "ID,...")]
    pub security_groups: Option<String>,
    /// Do not wait for the function to backfill new views
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Args)]
pub(super) struct FunctionCode {
    /// The function's executable [default: the one that is installed with this program]
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
    /// Run on arm64, and not on x86_64
    #[arg(long, conflicts_with = "binary")]
    pub arm64: bool,
}

#[derive(Args)]
pub(super) struct Package {
    /// The folder for the zip, which is named after its contents
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    pub out: PathBuf,
    /// A key attribute of a table that views read; repeat it for the sort key. Filters need these
    #[arg(long, value_name = "NAME=ATTRIBUTE", value_parser = assignment)]
    pub key: Vec<(String, String)>,
    /// Another file for the zip, such as a database's root certificate. It goes under its own name
    #[arg(long, value_name = "FILE")]
    pub include: Vec<PathBuf>,
    #[command(flatten)]
    pub function: FunctionCode,
    /// Print {"json": TEXT}, as Terraform's external data source takes only strings
    #[arg(long)]
    pub terraform: bool,
}

fn stack_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_valid.then(|| text.into()).ok_or("expected a letter, then up to 63 letters, digits and hyphens")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts.map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

#[derive(Args)]
pub(super) struct Rows {
    pub name: String,
    /// [default: table, or jsonl with --json]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// Print at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Print rows as they are read, in the store's own order
    #[arg(long)]
    pub unsorted: bool,
    /// Only the row or the partition whose key starts with this value; repeat it for each part of the key
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub key: Vec<String>,
    /// Only buckets from the one that holds this time
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    pub from: Option<Timestamp>,
    /// Only buckets that start before this time
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    pub to: Option<Timestamp>,
    /// What to show for empty buckets
    #[arg(long, value_enum, ignore_case = true)]
    pub fill: Option<Fill>,
    /// Draw a column of a bucketed view as bars [default: the first with numbers]
    #[arg(long, value_name = "COLUMN", conflicts_with = "format")]
    pub chart: Option<Option<String>>,
    /// Fold this stream from the journal, and write nothing
    #[arg(long, value_name = "ID", requires = "at")]
    pub stream: Option<String>,
    /// The version to fold the stream through
    #[arg(long, value_name = "VERSION", requires = "stream")]
    pub at: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Table,
    Jsonl,
    Csv,
}

/// The library's own, which does not show clap in its API.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Fill {
    /// No row
    Omit,
    /// NULL
    Null,
    /// 0
    Zero,
    /// The last value before it
    #[value(alias = "locf")]
    Last,
    /// A line between its neighbours
    Linear,
}

impl From<Fill> for crate::history::Fill {
    fn from(fill: Fill) -> Self {
        match fill {
            Fill::Omit => Self::Omit,
            Fill::Null => Self::Null,
            Fill::Zero => Self::Zero,
            Fill::Last => Self::Last,
            Fill::Linear => Self::Linear,
        }
    }
}

#[derive(Args)]
pub(super) struct Follow {
    /// By its real name, or the name that views use [default: every table that the projections read]
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
    /// Stop once every shard or lane has nothing new, or is halted
    #[arg(long)]
    pub until_idle: bool,
}

#[derive(Subcommand)]
pub(super) enum Parked {
    /// Skip an event that can never be applied, or a record that cannot be decoded
    Discard {
        /// The stream or the record, as `parked` lists it
        key: String,
        /// The fold to skip it for, if several have it
        #[arg(long, value_name = "NAME")]
        projection: Option<String>,
        /// The version that you mean to skip
        #[arg(long, value_name = "N")]
        version: Option<u64>,
    },
}

#[derive(Subcommand)]
pub(super) enum Jobs {
    /// List the jobs that have not been completed
    List {
        /// Only those that are out of attempts
        #[arg(long)]
        dead: bool,
    },
    /// Give a job that is dead or backing off its attempts back
    Retry {
        /// The job, as `jobs list` names it
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Every dead job
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Remove a job without delivering it
    Discard {
        /// The job, as `jobs list` names it
        id: String,
    },
    /// Run jobs until Ctrl-C
    Work {
        /// Stop once no job can start
        #[arg(long)]
        until_idle: bool,
        /// Jobs to run at once
        #[arg(long, value_name = "N", default_value_t = 32)]
        concurrency: usize,
        /// How long a silent worker keeps a job
        #[arg(long, value_name = "SECONDS", default_value_t = 30)]
        lease: u64,
        /// Take only jobs of this kind, and leave the others untouched. Repeat it for several
        #[arg(long = "kind", value_name = "KIND")]
        kinds: Vec<String>,
        /// Leave the jobs untouched that this program has no handler for
        #[arg(long)]
        only_handled: bool,
        /// After a stop, give back the jobs that still run this much later [default: wait for them]
        #[arg(long, value_name = "SECONDS")]
        grace: Option<u64>,
    },
}

#[derive(Args)]
pub(super) struct Backfill {
    /// [default: every projection that is incomplete]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Read a full export in place of the table: a folder, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "PATH")]
    pub from: Option<String>,
    /// Do share I of N, counted from 0
    #[arg(long, value_name = "I/N", value_parser = segment)]
    pub segment: Option<Segment>,
    /// Use at most this many read and write units a second
    #[arg(long, value_name = "N")]
    pub max_units: Option<f64>,
}

fn segment(text: &str) -> Result<Segment, &'static str> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, total)| Some((index.trim().parse().ok()?, total.trim().parse().ok()?)));
    let segment = numbers.map(|(index, total)| Segment { index, total });
    segment
        .filter(|segment| segment.index < segment.total)
        .ok_or("shares count from 0: four machines take 0/4, 1/4, 2/4 and 3/4")
}

#[derive(Args)]
pub(super) struct Verify {
    /// [default: every projection]
    pub name: Option<String>,
    /// How long a change may be on its way before it counts as drift
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub settle: std::time::Duration,
    /// Only the row or the partition whose key starts with this value; repeat it for each part of the key
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, requires = "name")]
    pub key: Vec<String>,
    /// Only the rows of a fold that this stream feeds
    #[arg(long, value_name = "ID", requires = "name", conflicts_with = "key")]
    pub stream: Option<String>,
    /// For how long workers may be kept from rows that never stand still, or 0 for not at all
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub hold: std::time::Duration,
    /// Use at most this many read and write units a second
    #[arg(long, value_name = "N", value_parser = units)]
    pub max_units: Option<f64>,
}

#[derive(Args)]
pub(super) struct Vacuum {
    #[command(flatten)]
    pub ages: Ages,
    /// Use at most this many read and write units a second
    #[arg(long, value_name = "N", value_parser = units)]
    pub max_units: Option<f64>,
}

#[derive(Args)]
#[group(required = true)]
pub(super) struct Ages {
    /// Remove the entries of items that were deleted longer ago than this, such as '7 days'
    #[arg(long, value_name = "AGE", value_parser = crate::config::age)]
    pub older_than: Option<std::time::Duration>,
    /// Remove the checkpoints of folds' removed rows, once vacuums have seen them unchanged for this long
    #[arg(long, value_name = "AGE", value_parser = crate::config::age)]
    pub checkpoints: Option<std::time::Duration>,
    /// Remove outbox sequences, once vacuums have seen them unchanged for this long
    #[arg(long, value_name = "AGE", value_parser = crate::config::age)]
    pub sequences: Option<std::time::Duration>,
    /// Remove the store's receipts of jobs and commands that are older than this
    #[arg(long, value_name = "AGE", value_parser = crate::config::age)]
    pub receipts: Option<std::time::Duration>,
}

fn units(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .and_then(|units| crate::records::budget::check(units).ok())
        .ok_or("expected a number, 1 or more")
}

fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| *seconds <= 86_400.0);
    seconds
        .and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected 0 to 86400 seconds")
}
