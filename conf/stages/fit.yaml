# @package _global_
stages: [fit]
