import type { Duration } from "aws-cdk-lib";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import type { ISecurityGroup, IVpc, SubnetSelection } from "aws-cdk-lib/aws-ec2";
import type { IEventBus, Schedule } from "aws-cdk-lib/aws-events";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { Architecture } from "aws-cdk-lib/aws-lambda";
import type { RetentionDays } from "aws-cdk-lib/aws-logs";
import type { ISecret } from "aws-cdk-lib/aws-secretsmanager";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import type { IQueue } from "aws-cdk-lib/aws-sqs";

/** What a record that always fails does. */
export enum OnPoison {
  /** It holds up its shard. */
  HALT = "halt",
  /** It is set aside, for `rowfold redrive`. */
  PARK = "park",
}

/** What a scheduled audit does. */
export enum Audit {
  /** It reports rows that differ from their source. */
  VERIFY = "verify",
  /** It also corrects them. */
  REPAIR = "repair",
}

/** The least severe messages that the function logs. */
export enum LogLevel {
  ERROR = "error",
  WARN = "warn",
  INFO = "info",
  DEBUG = "debug",
  TRACE = "trace",
}

/** Two tables that `rowfold init` or an earlier stack made. */
export interface ExistingStore {
  /** The table for rows. The other has `-state` after this name. */
  readonly name: string;

  /**
   * The customer-managed key of both tables.
   * @default - none
   */
  readonly encryptionKey?: IKey;
}

/** A database to fill in place of the two tables. */
export interface PostgresStore {
  /** Such as `postgres://USER@HOST/DATABASE?sslmode=verify-full`. It must not hold a password. */
  readonly url: string;

  /**
   * The secret that holds the password.
   * @default - the function gives no password
   */
  readonly secret?: ISecret;

  /**
   * A PEM file of root certificates. It goes into the function's zip, and into the URL as `sslrootcert`.
   * @default - none
   */
  readonly rootCertificate?: string;
}

export interface ViewsProps {
  /** The path of the SQL file. */
  readonly sqlFile: string;

  /** The tables that views read, by their names in the SQL. Each needs a stream with new images. */
  readonly tables: Record<string, ITable>;

  /**
   * The key attributes of imported tables, by their names in the SQL. A mapping can filter only on these.
   * @default - those of the tables that this app defines
   */
  readonly keys?: Record<string, string[]>;

  /**
   * Names the function and a new store, and starts the names of the task queue and the dashboard.
   * @default - made from the construct's path
   */
  readonly name?: string;

  /**
   * A store to fill without owning it.
   * @default - two new tables, which outlive the stack
   */
  readonly existingStore?: ExistingStore;

  /**
   * A Postgres store.
   * @default - two new tables, which outlive the stack
   */
  readonly postgres?: PostgresStore;

  /**
   * The queues that views publish to, by their real names.
   * @default - none
   */
  readonly queues?: Record<string, IQueue>;

  /**
   * The buses that views publish to, by their real names.
   * @default - none
   */
  readonly buses?: Record<string, IEventBus>;

  /**
   * A VPC for the function.
   * @default - none
   */
  readonly vpc?: IVpc;

  /**
   * The function's subnets in `vpc`.
   * @default - the private ones
   */
  readonly vpcSubnets?: SubnetSelection;

  /**
   * The function's security groups in `vpc`.
   * @default - a new one
   */
  readonly securityGroups?: ISecurityGroup[];

  /**
   * The topic that the alarms notify.
   * @default - they tell nobody
   */
  readonly alarmTopic?: ITopic;

  /**
   * How far behind a stream the rows may fall before an alarm fires.
   * @default Duration.minutes(5)
   */
  readonly iteratorAgeAlarm?: Duration;

  /**
   * How long a job may be overdue before an alarm fires.
   * @default Duration.minutes(15)
   */
  readonly jobsOverdueAlarm?: Duration;

  /**
   * What a record that always fails does.
   * @default OnPoison.HALT
   */
  readonly onPoison?: OnPoison;

  /**
   * The least severe messages that the function logs.
   * @default LogLevel.INFO
   */
  readonly logLevel?: LogLevel;

  /**
   * How long the log is kept.
   * @default RetentionDays.ONE_MONTH
   */
  readonly logRetention?: RetentionDays;

  /**
   * The function's memory, in MB.
   * @default 512
   */
  readonly memorySize?: number;

  /**
   * The function's timeout, from 10 to 900 seconds.
   * @default Duration.minutes(2)
   */
  readonly timeout?: Duration;

  /**
   * The most records in one invocation, up to 10,000.
   * @default 1000
   */
  readonly batchSize?: number;

  /**
   * How long Lambda gathers a batch, up to 5 minutes.
   * @default Duration.seconds(1)
   */
  readonly batchingWindow?: Duration;

  /**
   * How many invocations share a shard, up to 10.
   * @default 1
   */
  readonly parallelizationFactor?: number;

  /**
   * Whether the function fills incomplete views by itself.
   * @default true
   */
  readonly autoBackfill?: boolean;

  /**
   * How many invocations scan at once, up to 100.
   * @default 4
   */
  readonly backfillSegments?: number;

  /**
   * The read and write units that a backfill may use each second, in all.
   * @default 2000
   */
  readonly backfillMaxUnits?: number;

  /**
   * The time that a changed event filter gets to take effect before a scan starts, up to 10 minutes.
   * @default Duration.seconds(90)
   */
  readonly backfillDelay?: Duration;

  /**
   * When to audit every view.
   * @default - never
   */
  readonly auditSchedule?: Schedule;

  /**
   * What that schedule runs.
   * @default Audit.VERIFY
   */
  readonly audit?: Audit;

  /**
   * A daily vacuum removes the ledger entries of items deleted longer ago than this, in whole hours from 1.
   * After the first vacuum, release 0.1 refuses the store.
   * @default - no vacuum
   */
  readonly vacuumOlderThan?: Duration;

  /**
   * Chooses among the functions that are installed with the program.
   * @default Architecture.X86_64
   */
  readonly architecture?: Architecture;

  /**
   * The path of the function's executable, which then decides the architecture.
   * @default - the one that is installed with the program
   */
  readonly binary?: string;

  /**
   * The path of the `rowfold` program, of the same release as this construct.
   * @default - the one that npm or pip installed with this construct
   */
  readonly program?: string;
}
