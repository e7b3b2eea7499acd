# Checks the SQL at plan, and builds the function's zip.

locals {
  # Relative, so that a plan in another checkout finds no change.
  zip_folder = "${path.root}/.terraform/rowfold"
}

# This gets no real names or ARNs, and has no conditions. Either would put it off until the tables exist.
data "external" "package" {
  program = flatten([
    var.command,
    ["package", "--terraform", "--views", var.views, "--out", local.zip_folder],
    [for name, table in var.tables : ["--source", "${name}=${name}"]],
    [for name, table in var.tables : [for key in compact([table.hash_key, table.range_key]) : ["--key", "${name}=${key}"]]],
    [for file in compact([try(var.postgres.root_certificate, null)]) : ["--include", file]],
    var.binary == null ? [] : ["--binary", var.binary],
    var.arm64 ? ["--arm64"] : [],
  ])
}

locals {
  package = jsondecode(data.external.package.result.json)
  feeds   = { for table in local.package.tables : table.name => table }

  # Jobs outlive the view that made them, so the sweep stays for as long as any target is given.
  runs_jobs = local.package.runs_jobs || length(var.publish) > 0

  missing_tables  = setsubtract(keys(local.feeds), keys(var.tables))
  missing_targets = setsubtract(local.package.publish, keys(var.publish))
}

data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

data "aws_region" "current" {}

locals {
  account   = data.aws_caller_identity.current.account_id
  partition = data.aws_partition.current.partition
  region    = data.aws_region.current.region
}
