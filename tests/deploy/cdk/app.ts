// The app that test_cdk.py deploys. Its context names a table that exists.

import { App, CliCredentialsStackSynthesizer, Duration, Stack } from "aws-cdk-lib";
import { Table } from "aws-cdk-lib/aws-dynamodb";
import { Views } from "rowfold-cdk";

const app = new App();
const given = (key: string): string => app.node.getContext(key);
// With its IAM checks on, ministack does not take the roles that `cdk bootstrap` makes.
const synthesizer = new CliCredentialsStackSynthesizer({ fileAssetsBucketName: given("bucket") });
const stack = new Stack(app, given("name"), { synthesizer });

const shop = Table.fromTableAttributes(stack, "Shop", { tableName: given("table"), tableStreamArn: given("stream") });
new Views(stack, "Views", {
  name: given("name"),
  sqlFile: given("sql"),
  tables: { shop },
  keys: { shop: ["PK", "SK"] },
  backfillDelay: Duration.seconds(0),
});
