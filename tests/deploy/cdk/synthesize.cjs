// Synthesizes a stack for each line of input, since loading CDK takes far longer than a synth does.
// A line has a folder to work in, and code that may use the names in `scope`. The reply has a template or an error.

const { createInterface } = require("node:readline");
const cdk = require("aws-cdk-lib");
const rowfold = require("rowfold-cdk");

function synthesize(code) {
  const app = new cdk.App({ outdir: `${process.cwd()}/cdk.out` });
  const stack = new cdk.Stack(app, "Test", { synthesizer: new cdk.CliCredentialsStackSynthesizer() });
  const key = (name) => ({ name, type: "S" });
  const keys = { partitionKey: key("PK"), sortKey: key("SK") };
  const table = (id, props) => new cdk.aws_dynamodb.Table(stack, id, { ...keys, stream: "NEW_IMAGE", ...props });
  const defaults = { sqlFile: "views.sql", binary: "bootstrap" };
  const views = (props) =>
    new rowfold.Views(stack, "Views", { ...defaults, tables: props?.tables ?? { shop: table("Shop") }, ...props });
  const scope = { cdk, rowfold, stack, keys, table, views };
  new Function(...Object.keys(scope), code)(...Object.values(scope));
  return app.synth().getStackByName("Test").template;
}

createInterface({ input: process.stdin }).on("line", (line) => {
  const { folder, code } = JSON.parse(line);
  process.chdir(folder);
  try {
    console.log(JSON.stringify({ template: synthesize(code) }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.message }));
  }
});
