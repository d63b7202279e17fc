from playwright.sync_api import expect


def test_staff_sign_in_and_see_only_their_pages(page, sign_in):
    expect(page.get_by_role("navigation", name="Main")).to_contain_text("API keys")
    sidebar = sign_in("audrey").get_by_role("navigation", name="Main")
    expect(sidebar).to_contain_text("Threads")
    expect(sidebar).not_to_contain_text("API keys")
