locals {
  store        = coalesce(var.store, var.name)
  store_url    = var.postgres == null ? "dynamodb://${local.store}" : var.postgres.url
  store_tables = var.postgres == null ? { rows = local.store, state = "${local.store}-state" } : {}
  store_arns = {
    for part, name in local.store_tables : part => "arn:${local.partition}:dynamodb:${local.region}:${local.account}:table/${name}"
  }
}

resource "aws_dynamodb_table" "store" {
  for_each = var.create_store ? local.store_tables : {}

  name                        = each.value
  billing_mode                = "PAY_PER_REQUEST"
  hash_key                    = "pk"
  range_key                   = "sk"
  deletion_protection_enabled = var.deletion_protection

  attribute {
    name = "pk"
    type = "S"
  }

  attribute {
    name = "sk"
    type = "S"
  }
}
