// The alarms of infra/template.yaml, which gives the reason for each odd one.

import { Duration } from "aws-cdk-lib";
import { Alarm, ComparisonOperator, Metric, TreatMissingData } from "aws-cdk-lib/aws-cloudwatch";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import type { Construct } from "constructs";
import type { Settings } from "./settings";

/** Unless it says otherwise, it fires on a sum above 0 in one minute. */
interface Rule {
  readonly metric: [namespace: string, name: string];
  readonly description: string;
  readonly statistic?: string;
  readonly minutes?: number;
  readonly evaluationPeriods?: number;
  readonly datapointsToAlarm?: number;
  readonly threshold?: number;
  readonly comparisonOperator?: ComparisonOperator;
  readonly treatMissingData?: TreatMissingData;
}

const THREE_OF_FIVE = { evaluationPeriods: 5, datapointsToAlarm: 3 };

const OF_A_MAPPING: Record<string, Rule> = {
  Discard: {
    metric: ["AWS/Lambda", "OnFailureDestinationDeliveredEventCount"],
    description: "Lambda gave up on records and put them in the failure bucket. Replay them.",
  },
  Stopped: {
    metric: ["AWS/Lambda", "PolledEventCount"],
    description:
      "Lambda has stopped polling a stream, which keeps records for 24 hours. Run `rowfold check --function`.",
    statistic: "SampleCount",
    minutes: 5,
    evaluationPeriods: 3,
    comparisonOperator: ComparisonOperator.LESS_THAN_THRESHOLD,
    threshold: 1,
    treatMissingData: TreatMissingData.BREACHING,
  },
};

const always = (settings: Settings): Record<string, Rule> => ({
  LostRecords: {
    metric: ["AWS/Lambda", "DestinationDeliveryFailures"],
    description: "Lambda gave up on records and could not put them in the failure bucket.",
  },
  IteratorAge: {
    metric: ["AWS/Lambda", "IteratorAge"],
    description: "The rows are falling behind the stream.",
    statistic: "Maximum",
    threshold: settings.iteratorAgeAlarm.toMilliseconds(),
    ...THREE_OF_FIVE,
  },
  Errors: {
    metric: ["AWS/Lambda", "Errors"],
    description: "The function crashes, times out or refuses to start. Read its log.",
    ...THREE_OF_FIVE,
  },
  Failed: {
    metric: ["rowfold", "Failed"],
    description: "Records keep failing and hold up their shard. Run `rowfold parked`.",
    ...THREE_OF_FIVE,
  },
  Parked: {
    metric: ["rowfold", "Parked"],
    description: "Records were parked. Run `rowfold parked`, fix the cause, then `rowfold redrive`.",
  },
  Rejected: {
    metric: ["rowfold", "Rejected"],
    description: "Items or events were rejected, and the rows leave them out. Run `rowfold parked`.",
  },
});

const OF_BACKFILLS: Record<string, Rule> = {
  BackfillFailures: {
    metric: ["rowfold", "BackfillFailures"],
    description: "A backfill keeps failing. Read the function's log.",
    minutes: 5,
    evaluationPeriods: 3,
  },
};

const OF_AUDITS: Record<string, Rule> = {
  Drift: {
    metric: ["rowfold", "Drift"],
    description: "An audit found rows that differ from their source. Run `rowfold verify`.",
  },
  AuditFailures: {
    metric: ["rowfold", "AuditFailures"],
    description: "An audit has failed. Read the function's log.",
    minutes: 5,
  },
};

const ofJobs = (settings: Settings): Record<string, Rule> => ({
  JobsOverdue: {
    metric: ["rowfold", "JobsOverdue"],
    description: "Jobs are not being delivered, or the sweep does not run. Run `rowfold jobs list`.",
    statistic: "Maximum",
    minutes: 5,
    evaluationPeriods: 2,
    threshold: settings.jobsOverdueAlarm.toSeconds(),
    treatMissingData: TreatMissingData.BREACHING,
  },
  DeadJobs: {
    metric: ["rowfold", "DeadJobs"],
    description: "Jobs are out of attempts. Run `rowfold jobs list --dead`, then retry or discard them.",
    statistic: "Maximum",
    minutes: 5,
  },
});

export function addFunctionAlarms(scope: Construct, name: string, hasJobs: boolean, settings: Settings): Alarm[] {
  const rules = {
    ...always(settings),
    ...(settings.autoBackfill && OF_BACKFILLS),
    ...(settings.auditSchedule && OF_AUDITS),
    ...(hasJobs && ofJobs(settings)),
  };
  return addAlarms(scope, rules, { FunctionName: name }, settings);
}

export function addMappingAlarms(scope: Construct, uuid: string, settings: Settings): Alarm[] {
  return addAlarms(scope, OF_A_MAPPING, { EventSourceMappingUUID: uuid }, settings);
}

function addAlarms(
  scope: Construct,
  rules: Record<string, Rule>,
  dimensionsMap: Record<string, string>,
  settings: Settings,
) {
  return Object.entries(rules).map(([id, { metric, description, statistic = "Sum", minutes = 1, ...rest }]) => {
    const [namespace, metricName] = metric;
    const alarm = new Alarm(scope, `${id}Alarm`, {
      alarmDescription: description,
      metric: new Metric({ namespace, metricName, dimensionsMap, statistic, period: Duration.minutes(minutes) }),
      evaluationPeriods: 1,
      comparisonOperator: ComparisonOperator.GREATER_THAN_THRESHOLD,
      threshold: 0,
      treatMissingData: TreatMissingData.NOT_BREACHING,
      ...rest,
    });
    if (settings.alarmTopic) alarm.addAlarmAction(new SnsAction(settings.alarmTopic));
    return alarm;
  });
}
