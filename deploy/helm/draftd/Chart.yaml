apiVersion: v2
name: draftd
description: Drafting daemons for speculative decoding, behind a proxy that shards by routing key.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
