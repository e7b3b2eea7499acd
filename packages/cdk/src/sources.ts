// The tables that views read, and the mappings of their streams.

import { Stack } from "aws-cdk-lib";
import { CfnGlobalTable, CfnTable, type ITable } from "aws-cdk-lib/aws-dynamodb";
import { CfnEventSourceMapping, type IFunction } from "aws-cdk-lib/aws-lambda";
import type { IBucket } from "aws-cdk-lib/aws-s3";
import type { Construct } from "constructs";
import type { Feed } from "./program";
import type { ViewsProps } from "./props";
import type { Settings } from "./settings";

export interface Source extends Feed {
  readonly table: ITable;
  readonly streamArn: string;
}

/** What CDK knows of a table that this app defines. ITable tells neither its keys nor its kind of stream. */
function definitionOf(table: ITable): { keys: string[]; stream?: string } | undefined {
  const resource = table.node.defaultChild;
  if (!(resource instanceof CfnTable || resource instanceof CfnGlobalTable)) return undefined;
  const stack = Stack.of(resource);
  const schema: { attributeName: unknown }[] = stack.resolve(resource.keySchema);
  const keys = schema.map((key) => key.attributeName).filter((name) => typeof name === "string");
  return { keys, stream: stack.resolve(resource.streamSpecification)?.streamViewType };
}

export function keysOf({ tables, keys = {} }: ViewsProps): Map<string, string[]> {
  const given = new Map(Object.entries(keys));
  for (const name of given.keys()) {
    if (!Object.hasOwn(tables, name)) throw new Error(`\`keys\` has \`${name}\`, which is not in \`tables\``);
  }
  const keysOfTable = (name: string, table: ITable) => {
    const [stated, known] = [given.get(name), definitionOf(table)?.keys];
    // A filter on an attribute that is not a key would drop every record.
    const wrong = known && stated?.find((key) => !known.includes(key));
    if (wrong) throw new Error(`\`${wrong}\` is not a key of table \`${name}\`, whose keys are ${known.join(", ")}`);
    return stated ?? known ?? [];
  };
  return new Map(Object.entries(tables).map(([name, table]) => [name, keysOfTable(name, table)]));
}

export function sourcesOf(feeds: Feed[], tables: Record<string, ITable>): Source[] {
  const unclaimed = new Map(Object.entries(tables));
  const sources: Source[] = [];
  for (const feed of feeds) {
    const table = unclaimed.get(feed.name);
    if (!table) throw new Error(`the SQL reads a table \`${feed.name}\`, which is not in \`tables\``);
    const twin = sources.find((source) => source.table.tableName === table.tableName);
    if (twin) throw new Error(`\`${twin.name}\` and \`${feed.name}\` are one table. Use one name for it in the SQL`);
    sources.push({ ...feed, table, streamArn: streamOf(feed, table) });
    unclaimed.delete(feed.name);
  }
  for (const name of unclaimed.keys()) throw new Error(`no view reads a table \`${name}\`; take it out of \`tables\``);
  return sources;
}

function streamOf({ name, needs_old_image }: Feed, table: ITable): string {
  const [definition, wanted] = [definitionOf(table), needs_old_image ? "NEW_AND_OLD_IMAGES" : "NEW_IMAGE"];
  // A TableV2 has a stream's ARN even if it has no stream.
  if (!table.tableStreamArn || (definition && !definition.stream)) {
    const cure = definition ? `Give it one of ${wanted}` : "Import it with its tableStreamArn";
    throw new Error(`table \`${name}\` has no stream. ${cure}`);
  }
  const found = definition?.stream;
  if (typeof found === "string" && ![wanted, "NEW_AND_OLD_IMAGES"].includes(found)) {
    throw new Error(`the stream of table \`${name}\` is ${found}, and ${wanted} is needed`);
  }
  return table.tableStreamArn;
}

export function addMapping(
  scope: Construct,
  source: Source,
  handler: IFunction,
  failures: IBucket,
  settings: Settings,
) {
  // Stacks hold this id, so its form must not change: Lambda refuses a second mapping of a stream to a function.
  return new CfnEventSourceMapping(scope, `StreamMapping-${source.name}`, {
    functionName: handler.functionName,
    eventSourceArn: source.streamArn,
    // Lambda keeps an earlier filter unless it is given an empty one.
    filterCriteria: { filters: source.filter?.Filters.map((filter) => ({ pattern: filter.Pattern })) },
    // LATEST can miss records while a mapping is being created or updated.
    startingPosition: "TRIM_HORIZON",
    // Without this, Lambda takes a reply that lists failures for a success.
    functionResponseTypes: ["ReportBatchItemFailures"],
    bisectBatchOnFunctionError: true,
    // Only age ends the retries: 23 hours, so that a record reaches S3 before the stream drops it.
    maximumRetryAttempts: -1,
    maximumRecordAgeInSeconds: 82_800,
    destinationConfig: { onFailure: { destination: failures.bucketArn } },
    batchSize: settings.batchSize,
    maximumBatchingWindowInSeconds: settings.batchingWindow.toSeconds(),
    parallelizationFactor: settings.parallelizationFactor,
    metricsConfig: { metrics: ["EventCount"] },
  });
}
