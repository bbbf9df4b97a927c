import shutil
from functools import cache

import pytest
from harness import WITH_SDK, Project, Rules, Script, build_bare


@pytest.fixture(scope="session", autouse=True)
def compiled_code(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KREFLEX_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        yield


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    @cache
    def create(language):
        directory = tmp_path_factory.mktemp(language)
        return Script(directory) if language == "script" else Project(language, directory)

    return create


@pytest.fixture(scope="session")
def plugins(projects, tmp_path_factory):
    @cache
    def build(language):
        directory = tmp_path_factory.mktemp(f"{language}-plugin")
        if language not in WITH_SDK:
            return build_bare(language, directory)
        project = projects(language)
        if language == "script":
            return project.plugin
        project.build(project.conformance_source())
        return shutil.copy(project.wasm, directory)

    return build


@pytest.fixture
def project(language, projects):
    return projects(language)


@pytest.fixture
def rules(language, plugins, tmp_path):
    return Rules(tmp_path, plugins(language))
