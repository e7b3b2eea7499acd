// The defaults and limits of infra/template.yaml.

import { Duration, Token } from "aws-cdk-lib";
import { RetentionDays } from "aws-cdk-lib/aws-logs";
import { Audit, LogLevel, OnPoison, type ViewsProps } from "./props";

export type Settings = ReturnType<typeof settingsOf>;

export function settingsOf(props: ViewsProps) {
  return {
    onPoison: props.onPoison ?? OnPoison.HALT,
    logLevel: props.logLevel ?? LogLevel.INFO,
    logRetention: props.logRetention ?? RetentionDays.ONE_MONTH,
    memorySize: whole("memorySize", props.memorySize ?? 512, 128),
    timeout: seconds("timeout", props.timeout ?? Duration.minutes(2), 10, 900),
    batchSize: whole("batchSize", props.batchSize ?? 1000, 1, 10_000),
    batchingWindow: seconds("batchingWindow", props.batchingWindow ?? Duration.seconds(1), 0, 300),
    parallelizationFactor: whole("parallelizationFactor", props.parallelizationFactor ?? 1, 1, 10),
    autoBackfill: props.autoBackfill ?? true,
    backfillSegments: whole("backfillSegments", props.backfillSegments ?? 4, 1, 100),
    backfillMaxUnits: whole("backfillMaxUnits", props.backfillMaxUnits ?? 2000, 1, 1_000_000),
    backfillDelay: seconds("backfillDelay", props.backfillDelay ?? Duration.seconds(90), 0, 600),
    auditSchedule: props.auditSchedule,
    audit: props.audit ?? Audit.VERIFY,
    vacuumOlderThan: props.vacuumOlderThan && age("vacuumOlderThan", props.vacuumOlderThan),
    alarmTopic: props.alarmTopic,
    iteratorAgeAlarm: props.iteratorAgeAlarm ?? Duration.minutes(5),
    jobsOverdueAlarm: props.jobsOverdueAlarm ?? Duration.minutes(15),
  };
}

function whole(prop: string, value: number, least: number, most = Infinity, unit = ""): number {
  if (!Token.isUnresolved(value) && !(Number.isInteger(value) && value >= least && value <= most)) {
    throw new Error(`${prop} takes a whole number${unit}, from ${least}${most < Infinity ? ` to ${most}` : ""}`);
  }
  return value;
}

/** As the function reads it, such as `36h`. */
function age(prop: string, value: Duration): string {
  return `${whole(prop, value.toHours({ integral: false }), 1, 99_999, " of hours")}h`;
}

function seconds(prop: string, value: Duration, least: number, most: number): Duration {
  whole(prop, value.toSeconds({ integral: false }), least, most, " of seconds");
  return value;
}
