# Both services listen on loopback only, and forget everything when they stop.
name: rowfold

services:
  localstack:
    # Later images need an account and LOCALSTACK_AUTH_TOKEN.
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.14.0}
    ports:
      - 127.0.0.1:${LOCALSTACK_PORT:-4566}:4566
    environment:
      - LOCALSTACK_AUTH_TOKEN
    volumes:
      # LocalStack runs each Lambda function in a container of its own.
      - /var/run/docker.sock:/var/run/docker.sock

  dynamodb-local:
    image: amazon/dynamodb-local:3.3.1
    command: -jar DynamoDBLocal.jar -inMemory -sharedDb -disableTelemetry
    ports:
      - 127.0.0.1:${DYNAMODB_LOCAL_PORT:-8000}:8000
