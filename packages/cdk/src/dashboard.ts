import { Stack } from "aws-cdk-lib";
import { CfnDashboard } from "aws-cdk-lib/aws-cloudwatch";
import type { Construct } from "constructs";

/** Each has a title, a statistic, and metrics of rowfold's and of Lambda's. */
const WIDGETS: [string, string, string[], string[]][] = [
  ["Records", "Sum", ["Applied", "Duplicate", "Rejected"], []],
  ["Trouble", "Sum", ["Failed", "Parked"], ["Errors", "Throttles"]],
  ["Lag (ms)", "Maximum", ["Lag"], ["IteratorAge"]],
  ["Capacity units", "Sum", ["ReadUnits", "WriteUnits"], []],
  ["Extra work", "Sum", ["Conflicts", "HotRowWaits", "GapReads"], []],
  ["Duration (ms)", "p99", [], ["Duration"]],
];

export function addDashboard(scope: Construct, functionName: string): CfnDashboard {
  const stack = Stack.of(scope);
  const lines = (namespace: string, names: string[]) =>
    names.map((name) => [namespace, name, "FunctionName", functionName]);
  const widgets = WIDGETS.map(([title, stat, own, lambda]) => {
    const metrics = [...lines("rowfold", own), ...lines("AWS/Lambda", lambda)];
    return {
      type: "metric",
      width: 12,
      height: 6,
      properties: { title, stat, period: 60, region: stack.region, metrics },
    };
  });
  return new CfnDashboard(scope, "Dashboard", {
    // Dashboard names are shared by all regions.
    dashboardName: `${functionName}-${stack.region}`,
    dashboardBody: stack.toJsonString({ widgets }),
  });
}
