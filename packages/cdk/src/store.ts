// Where the rows go: two tables, new or not, or a Postgres database.

import { basename } from "node:path";
import { RemovalPolicy } from "aws-cdk-lib";
import { AttributeType, BillingMode, type ITable, Table } from "aws-cdk-lib/aws-dynamodb";
import type { Construct } from "constructs";
import type { PostgresStore, ViewsProps } from "./props";

export interface Store {
  readonly url: string;
  /** The rows and then the state. Postgres has none. */
  readonly tables: ITable[];
}

export function addStore(scope: Construct, name: string, { existingStore, postgres }: ViewsProps): Store {
  if (existingStore && postgres) throw new Error("give `existingStore` or `postgres`, not both");
  if (postgres) return { url: postgresUrl(postgres), tables: [] };

  const table = (id: string, suffix: string): ITable =>
    existingStore
      ? Table.fromTableAttributes(scope, id, {
          tableName: existingStore.name + suffix,
          encryptionKey: existingStore.encryptionKey,
        })
      : new Table(scope, id, {
          tableName: name + suffix,
          billingMode: BillingMode.PAY_PER_REQUEST,
          partitionKey: { name: "pk", type: AttributeType.STRING },
          sortKey: { name: "sk", type: AttributeType.STRING },
          removalPolicy: RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        });
  const [rows, state] = [table("RowsTable", ""), table("StateTable", "-state")];
  return { url: `dynamodb://${rows.tableName}`, tables: [rows, state] };
}

/** A URL parser would refuse the tokens in a database's address. No message may quote the URL. */
function postgresUrl({ url, rootCertificate }: PostgresStore): string {
  const cure = "keep the password in Secrets Manager, and give it as `postgres.secret`";
  // Like the driver, this takes all before the first `@` for the user and the password.
  const parts = /^postgres(?:ql)?:\/\/(?:([^@]*)@)?[^?]*(?:\?(.*))?$/.exec(url);
  if (!parts) throw new Error("`postgres.url` must start with postgres://");
  const [, user = "", query] = parts;
  const parameters = new URLSearchParams(query);
  if (user.includes(":") || /[?&]password=/.test(user) || parameters.has("password")) {
    throw new Error(`\`postgres.url\` has a password, which anyone who can see the stack could read; ${cure}`);
  }
  for (const name of ["password_secret", "password_file", "sslcert", "sslkey"].filter((one) => parameters.has(one))) {
    throw new Error(`the function could not read the ${name} in \`postgres.url\`; ${cure}`);
  }
  const roots = parameters.get("sslrootcert");
  if (roots !== null && (roots !== "system" || rootCertificate !== undefined)) {
    throw new Error("take sslrootcert out of `postgres.url`, and give the file as `postgres.rootCertificate`");
  }
  if (rootCertificate === undefined) return url;
  return `${url}${query === undefined ? "?" : "&"}sslrootcert=${encodeURIComponent(basename(rootCertificate))}`;
}
